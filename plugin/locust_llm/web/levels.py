"""How far a test has got: the levels that a sweep has left, and the held ones that were dropped."""

from collections.abc import Sequence

from locust_llm.master.levels.sweep import Sweep
from locust_llm.master.plan import CurveSpec
from locust_llm.master.run import Run
from locust_llm.web.form import has_turns
from locust_llm_core.runfolder.keys import Load, describe_load
from locust_llm_core.text import counted


def load_name(curve: CurveSpec, load: Load) -> str:
    if load.axis == "users":
        return describe_load(load)
    return f"{load.level:g} {'conversations' if has_turns(curve.workload) else 'requests'}/s"


def how_far(run: Run) -> str:
    """Say what a sweep that ended early has measured and has not. Nothing for any other test."""
    if not (run.runner and isinstance(run.cells, Sweep)):
        return ""
    info, curves = run.runner.recorder.info, list(run.runner.setups)
    if info.state in ("running", "finished"):
        return ""
    finished, remaining = info.finished_cells, run.cells.remaining
    missing = {curve: [load for each, load in remaining if each is curve] for curve in curves}
    lists = [
        ", ".join(load_name(curve, load) for load in loads) + _which(curve, curves)
        for curve, loads in missing.items()
        if loads
    ]
    if not lists:
        return f"Stopped after {counted(len(finished), 'level')}, before the sweep was over."
    planned = run.cells.planned or len(finished) + len(remaining)
    return (
        f"Stopped after {planned - len(remaining)} of {counted(planned, 'level')}. "
        f"Not measured: {'; '.join(lists)}."
    )


def _which(curve: CurveSpec, curves: Sequence[CurveSpec]) -> str:
    if sum(other.name == curve.name for other in curves) > 1:
        return f" of {curve.name} with {curve.key.input_tokens:,} tokens in"
    return f" of {curve.name}" if len(curves) > 1 else ""


def held_levels(run: Run) -> list[int]:
    finished = run.recorder.info.finished_cells if run.recorder else []
    return sorted({record.users for record in finished if record.users})


def dropped(run: Run, edits: Sequence[int]) -> list[str]:
    """Name each count of users that was set by hand, and left before anything of it counted."""
    if not (edits and run.recorder and run.recorder.info.cells):
        return []  # a test of one level has a note of its own
    asked = [run.recorder.info.cells[0].users or 0, *edits]
    left = set(asked[:-1]) - set(asked[-1:]) if run.stage == "load" else set(asked)
    # A level that has just been left may still turn out to count.
    pending = {record.users for record in run.recorder.info.cells if record.state == "running"}
    return list(map(dropped_note, sorted(left - pending - set(held_levels(run)) - {0})))


def dropped_note(users: int) -> str:
    return (
        f"The level of {counted(users, 'user')} was dropped: it ended too soon to be measured. "
        "Hold it until the LLM tab says that it has enough."
    )
