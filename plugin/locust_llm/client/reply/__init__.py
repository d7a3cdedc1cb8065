"""From a reply's bytes to its facts, for both transports. No I/O."""
