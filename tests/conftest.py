import gc

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Replays make many small objects, and each collection would walk all that has been imported.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    # The longest test goes first, so that no process is left to run it alone at the end.
    items.sort(key=lambda item: item.path.name != "test_known_servers.py")


def pytest_make_parametrize_id(val, argname):
    # Parallel workers must collect the same names, and archives carry the time they were made.
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes seconds, and most tests read only what the charts were given."""

    def draw(chart, path):
        path.write_bytes(b"")
        return []

    monkeypatch.setattr("locust_llm_reports.formats.charts.plots.draw", draw)
