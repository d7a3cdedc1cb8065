import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
