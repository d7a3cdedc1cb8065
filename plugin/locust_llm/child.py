"""`locust-llm`, stopped by the end of its input, so that no load outlives the MCP server."""

import _thread
import os
import signal
import sys

from locust_llm.cli.main import main


def _stop_at_end_of_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _thread.start_new_thread(_stop_at_end_of_input, ())  # a real thread, out of gevent's sight
    sys.exit(main())
