import pytest

from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources


@pytest.fixture
def load(tmp_path):
    """Import one file with this content."""

    def load(content, name="results.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (source,) = load_sources([path], ReportOptions.parse(options))
        return source

    return load
