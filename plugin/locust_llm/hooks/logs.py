"""Keeps the log free of warnings about our own, deliberate ways."""

import logging

from locust.env import Environment

from locust_llm.hooks.workers import AT_ONCE
from locust_llm.worker.protocol import HELLO


def quieten_libraries(environment: Environment) -> None:
    def is_news(record: logging.LogRecord) -> bool:
        name, no_tasks, _ = str(record.msg).partition(" had no tasks left")
        if no_tasks and name in environment.user_classes_by_name:
            return False  # it is left out, and will not fail
        if name.endswith(f"type received: {HELLO}"):
            return False  # a worker that has just come does not listen yet, and is asked again
        # Our users are spawned at once, and start in turn.
        return "spawn rate is very high" not in name and f" {AT_ONCE:.2f} " not in name

    logging.getLogger("httpx2").setLevel(logging.WARNING)
    for name in ("", "locust.runners", "locust.user.task"):
        logging.getLogger(name).addFilter(is_news)
