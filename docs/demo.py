"""`make demo`: sweeps two simulated models on two workloads, compares them and plans a fleet."""

import contextlib
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.text import Text

from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.content.document import Document, Report
from locust_llm_reports.formats.terminal import print_report
from locust_llm_reports.plan import write_plan
from locust_llm_reports.report import ReportOptions, write_report

LOCUST_LLM = str(Path(sys.executable).with_name("locust-llm"))
MODELS = ("gemma-3-12b", "gemma-3-27b")
# Few seats, small steps and short replies keep the cells short, and light enough for two cores.
SERVER = ("--max-num-seqs", "32", "--max-num-batched-tokens", "2048")
WRITING = "name: writing\ninput_tokens: 300\noutput_tokens: 120\n"
LOAD = ("--users", "2,8,32,64", "--duration", "4")
ADVICE = {
    "slo": "ttft_mean<500ms",
    "target_rate": "200",
    "hardware": "v6e-2x2",
    "price_per_hour": "10.8",
}
DAY = "time,rate\n03:00,30\n10:00,160\n14:00,130\n19:00,200\n"
FLEET = {"profile": "writing", "startup": "10m", "spike": "2"}
MEASURED = (0, 1, 3)  # exit codes; the report itself tells of a missed SLO or an invalid cell


def start(processes: contextlib.ExitStack, *arguments: str | Path) -> subprocess.Popen[str]:
    """Start a locust-llm command, which ends with `processes`."""
    process = subprocess.Popen(
        [LOCUST_LLM, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    processes.enter_context(process)
    processes.callback(process.terminate)
    return process


def follow(run: subprocess.Popen[str], model: str, show: Callable[[str], None]) -> None:
    """Show each cell as it ends, and all that the run said if it fails."""
    lines = []
    for line in run.stdout:
        lines.append(line)
        if line.startswith(("classification", "writing")):
            show(f"{model}, {line.strip()}")
    if run.wait() not in MEASURED:
        sys.exit(f"The sweep of {model} failed:\n{''.join(lines)}")


def sweep_both(folder: Path, show: Callable[[str], None]) -> list[Path]:
    (writing := folder / "writing.yaml").write_text(WRITING)
    profiles = ("--profile", "classification", "--profile", writing)
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as processes:
        sweeps = []
        for model in MODELS:
            simulator = start(processes, "simulate", "--port", "0", "--model", model, *SERVER)
            url = simulator.stdout.readline().strip()
            options = ("--host", url, *profiles, *LOAD, "--out", folder / model)
            sweeps.append(threads.submit(follow, start(processes, "run", *options), model, show))
        for sweep in sweeps:
            sweep.result()
    return [folder / model for model in MODELS]


def print_briefly(report: Report, said: Document | None = None) -> None:
    """Print a report's table and decisions, less the cautions that `said` has."""
    first = replace(report.document.first_screen, chart=None)
    cautions = report.document.cautions
    if said:
        first = replace(first, doubts=[])
        cautions = [caution for caution in cautions if caution not in said.cautions]
    print_report(replace(report, document=Document("", cautions, [], first)))


def main() -> None:
    folder = Path("runs") / f"demo-{datetime.now():%Y%m%d-%H%M%S}"
    folder.mkdir(parents=True)
    print(f"Measuring {' and '.join(MODELS)} on a simulated TPU. This takes about two minutes.")
    with Console().status("Starting") as status:

        def show(text: str) -> None:
            status.update(Text(text, no_wrap=True, overflow="ellipsis"))

        runs = sweep_both(folder, show)
        show("Comparing the models, and planning a fleet")
        advice = ReportOptions.parse(ADVICE)
        comparison = write_report(runs, folder / "comparison", advice)
        (day := folder / "day.csv").write_text(DAY)
        fleet = FleetOptions.parse(FLEET | {"traffic": str(day)})
        plan = write_plan(runs, folder / "plan", advice, fleet)
    print_briefly(comparison)
    print(f"\nThe plan, for a day of {fleet.profile} (day.csv) and a {fleet.spike:g}x spike:")
    print_briefly(plan, said=comparison.document)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
