"""Keeps the log free of warnings about our own, deliberate ways."""

import logging

from locust.env import Environment

from locust_llm.hooks.user import LLMUser
from locust_llm.worker.protocol import HELLO


def quieten_libraries(environment: Environment) -> None:
    def is_news(record: logging.LogRecord) -> bool:
        name, no_tasks, _ = str(record.msg).partition(" had no tasks left")
        user_class = environment.user_classes_by_name.get(name)
        if no_tasks and user_class and issubclass(user_class, LLMUser):
            return False  # its profile becomes a task when it starts
        if name.endswith(f"type received: {HELLO}"):
            return False  # a worker that has just come does not listen yet, and is asked again
        return "spawn rate is very high" not in name  # they are spawned at once, and start in turn

    logging.getLogger("httpx2").setLevel(logging.WARNING)
    for name in ("", "locust.runners", "locust.user.task"):
        logging.getLogger(name).addFilter(is_news)
