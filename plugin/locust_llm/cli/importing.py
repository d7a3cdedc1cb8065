"""Imports Locust, and what needs it, in less time."""

import contextlib
import gc
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def locust_imported() -> Iterator[None]:
    """Import Locust before the block's own imports, as it patches ssl."""
    from importlib import metadata  # slow, and `--help` can do without it

    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    # As it patches, gevent searches every installed package for plugins 25 times. Once will do.
    search = metadata.entry_points
    metadata.entry_points = search().select
    try:
        with warnings.catch_warnings(record=True):  # Locust's, about its own dependencies
            import locust  # noqa: F401
    finally:
        metadata.entry_points = search
    yield
    gc.freeze()
    gc.enable()
