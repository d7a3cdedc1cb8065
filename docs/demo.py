"""`make demo`: sweeps a smaller and a larger simulated model on both profiles, and compares."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

LOCUST_LLM = str(Path(sys.executable).with_name("locust-llm"))
MODELS = ("gemma-3-12b", "gemma-3-27b")
TIME_SCALE = "8"
# Slow chips and small steps keep the requests few and evenly spaced, so that two cores keep up.
SERVER = ("--hardware", "v5e-2x4", "--max-num-batched-tokens", "2048", "--time-scale", TIME_SCALE)
PROFILES = ("--profile", "classification", "--profile", "generation")
LOAD = ("--users", "8,32,96,144", "--warmup", "0")
INVALID = 3


def sweep(model: str, folder: Path) -> int:
    simulate = [LOCUST_LLM, "simulate", "--port", "0", "--model", model, *SERVER]
    with subprocess.Popen(simulate, stdout=subprocess.PIPE, text=True) as simulator:
        try:
            url = simulator.stdout.readline().strip()
            return show_cells([LOCUST_LLM, "run", "--host", url, *PROFILES, *LOAD, "--out", folder])
        finally:
            simulator.terminate()


def show_cells(command: list[str | Path]) -> int:
    """A run's own report follows an empty line. It is left out, as the comparison repeats it."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        while (line := run.stdout.readline()).strip():
            print(line, end="", flush=True)
        run.communicate()
    return run.returncode


def main() -> int:
    folder = Path("runs") / f"demo-{datetime.now():%Y%m%d-%H%M%S}"
    print(
        f"This takes about two minutes. Every figure is simulated, on a clock that runs "
        f"{TIME_SCALE} times faster than the modelled TPU's.",
        flush=True,
    )
    for model in MODELS:
        if (exit_code := sweep(model, folder / model)) not in (0, INVALID):
            return exit_code
    runs = [folder / model for model in MODELS]
    return subprocess.call([LOCUST_LLM, "report", *runs, "--out", folder])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
