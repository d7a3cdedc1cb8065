"""Our settings among Locust's: its flags, its configuration files and its parsed options."""
