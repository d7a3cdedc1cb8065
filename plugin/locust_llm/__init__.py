"""Find how many users one LLM replica can carry, with Locust."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from locust_llm.harness.user import LLMUser, Reply
    from locust_llm.workload.profile import Profile
    from locust_llm_reports.runs.measurement import Measurement

__all__ = ["LLMUser", "Measurement", "Profile", "Reply"]

# Loaded on first use: importing Locust patches the interpreter, which most commands must avoid.
_HOMES = {
    "LLMUser": "locust_llm.harness.plugin",
    "Measurement": "locust_llm_reports.runs.measurement",
    "Profile": "locust_llm.workload.profile",
    "Reply": "locust_llm.harness.user",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
