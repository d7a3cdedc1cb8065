"""A long cell against a server that stays the same, and against ones that change."""

import pytest
from known_cells import Case, Queue
from virtual import STARTS_AT, VirtualRun

from locust_llm_core.model.queue_server import QueueServer, QueueTraits
from locust_llm_reports.report import ReportOptions, write_report

pytestmark = pytest.mark.usefixtures("undrawn")

SECONDS = 120


def soak(folder, slowness, **load):
    """`slowness` takes the share of the run that has passed. A request takes 1 s times that."""

    def phases(_):
        return 0.1, 0.9 * slowness((server.now - STARTS_AT) / SECONDS)

    server = QueueServer(QueueTraits(seats=8, idle_seconds=phases))
    run = VirtualRun(folder, server, duration=SECONDS, output_tokens=10, **load)
    document = write_report([folder], None, ReportOptions()).document
    (cell,) = run.source().cells
    return document, cell


@pytest.mark.parametrize("load", [{"users": 4}, {"rate": 3}], ids=["users", "rate"])
@pytest.mark.parametrize(
    "slowness",
    [lambda share: 1 + 0.4 * share, lambda share: 1.3 if share > 0.7 else 1],
    ids=["creeps", "steps"],
)
def test_a_server_that_slows_is_named_and_the_warm_up_is_not_blamed(tmp_path, slowness, load):
    document, cell = soak(tmp_path, slowness, **load)
    headline = document.first_screen.decisions[-1].headline
    assert headline.startswith("The server drifted: ")
    assert "TPOT p50 rose 3" in headline
    assert cell.warns("server_drift")
    assert not cell.warns("not_steady")
    assert "Time for each output token" in [p.title for p in document.first_screen.chart.panels]


@pytest.mark.parametrize(
    ("slowness", "load"),
    [
        (lambda share: 1, {"rate": 6}),
        (lambda share: 1.5 if share < 0.15 else 1, {"users": 4}),
    ],
    ids=["random queueing", "a long warm-up"],
)
def test_chance_and_a_warm_up_are_no_drift(tmp_path, slowness, load):
    document, _ = soak(tmp_path, slowness, **load)
    assert document.first_screen.decisions[-1].headline == "No drift was found."


@pytest.mark.parametrize("seconds", [60, 300, 900])
def test_a_queue_that_comes_and_goes_by_chance_is_no_drift(tmp_path, seconds):
    busy = Case(Queue(8, 2, cv=0.5), rate=3.5)
    cells = [busy.measure(tmp_path, seed, duration=seconds)[0] for seed in range(6)]
    assert not any(cell.warns("server_drift") for cell in cells)


def test_a_rate_above_capacity_is_overload_and_no_drift(tmp_path):
    _, cell = soak(tmp_path, lambda share: 1, rate=9)
    assert cell.warns("overloaded")
    assert cell.trends == []
