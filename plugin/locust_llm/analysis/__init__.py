"""The master's child process, which does all that needs numpy, pandas or matplotlib."""
