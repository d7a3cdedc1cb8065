"""report.html in a real browser, opened as a file."""

import pytest
from browsers import chromium
from recorded_runs import RecordedRun

from locust_llm_reports.report import ReportOptions, write_report

LABELS = ("小さい <b>12B</b>", "نموذج 27B")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    runs = [
        RecordedRun(folder / str(seats), label, seats).sweep(1, 4, 16, 32, window_s=8)
        for label, seats in zip(LABELS, (16, 4), strict=True)
    ]
    options = ReportOptions.parse({"target_rate": "100", "price_per_hour": "10"})
    return write_report(runs, folder / "out", options).folder


@pytest.fixture(scope="module")
def page(folder):
    with chromium() as browser:
        context = browser.new_context(offline=True, permissions=["clipboard-read"])
        troubles = []
        context.on("console", lambda message: troubles.append(message.text))
        context.on("weberror", lambda error: troubles.append(error.error))
        page = context.new_page()
        page.goto((folder / "report.html").as_uri())
        yield page
    assert troubles == []


def test_the_decision_the_table_and_the_chart_fit_the_first_screen(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    for part in (".headline", "table", "svg"):
        box = page.locator(f"main {part}").last.bounding_box()
        assert box["y"] + box["height"] < 800
    assert page.evaluate("document.documentElement.scrollHeight") < 1600


def test_a_chart_shows_its_values_and_labels_under_the_pointer(page):
    chart = page.locator("main svg")
    chart.hover(position={"x": chart.bounding_box()["width"] * 0.93, "y": 60})
    place, *rows = page.locator("main .tip").inner_text().splitlines()
    assert place == "Users: 32"
    assert [row[2:].rpartition(": ")[0] for row in rows] == list(LABELS)
    assert [round(float(row.rpartition(": ")[2])) for row in rows] == [16, 4]


def test_a_manifest_is_copied_whole(page, folder):
    page.get_by_role("heading", name="Autoscaling").click()
    file = page.locator(".file").filter(has_text="hpa.yaml").first
    file.locator("summary").click()
    file.get_by_role("button", name="Copy").click()
    saved = (folder / file.locator("summary").inner_text()).read_text()
    assert page.evaluate("navigator.clipboard.readText()") == saved


def test_it_fits_a_phone_and_has_light_text_in_the_dark(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("main .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

    def red(selector, name):
        colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{name}")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert red("main .card", "backgroundColor") < 50 < 130 < red("main svg text", "fill")
