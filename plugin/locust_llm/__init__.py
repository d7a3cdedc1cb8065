"""Find how many users one LLM replica can carry, with Locust."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from locust_llm.hooks.user import LLMUser, Reply
    from locust_llm_core.runfolder.measurement import Measurement
    from locust_llm_core.workload.profile import Profile

__all__ = ["LLMUser", "Measurement", "Profile", "Reply"]

# Loaded on first use: importing Locust patches the interpreter, which most commands must avoid.
_HOMES = {
    "LLMUser": "locust_llm.plugin",
    "Measurement": "locust_llm_core.runfolder.measurement",
    "Profile": "locust_llm_core.workload.profile",
    "Reply": "locust_llm.hooks.user",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
