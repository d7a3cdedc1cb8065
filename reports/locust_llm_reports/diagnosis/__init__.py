"""Why a server gave no more, from its own metrics and its hardware's limits."""
