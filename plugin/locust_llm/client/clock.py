"""The one clock of the client, the workers and the hooks."""

import time

# Seconds that never go back. Not time.monotonic, which on Windows ticks only every 15.6 ms before
# Python 3.13. On Linux and macOS the two are the same clock.
now = time.perf_counter
