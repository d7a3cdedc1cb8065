"""Which cells a run has: each subject, at each load level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from locust_llm.hooks.user import LLMUser, plays_profile
from locust_llm.master.settings import Settings
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.workload import Workload

DEFAULT_USERS = [1, 2, 4, 8, 16, 32, 64, 128]


@dataclass(frozen=True, eq=False)
class CurveSpec:
    """One curve's worth of cells: a profile at one input length, or a locustfile's users."""

    name: str
    workloads: dict[str, Workload]  # by user class
    sole: Workload | None  # when every user plays the same, and nothing else

    @property
    def finite(self) -> bool:
        return self.sole is not None and self.sole.process in ("all_at_once", "trace")

    def axis(self, settings: Settings) -> Literal["users", "rate"]:
        return "rate" if settings.rates or (self.sole and self.sole.trace) else "users"

    def levels(self, settings: Settings, default_users: list[int]) -> Sequence[float]:
        if self.axis(settings) == "rate":
            return settings.rates or [round((self.sole and self.sole.trace_rate) or 1.0, 6)]
        return [] if settings.users == "auto" else settings.users or default_users

    def sockets(self, level: float, settings: Settings) -> int:
        """The most requests that may be in flight."""
        return settings.max_in_flight if self.axis(settings) == "rate" else int(level)

    def record(self, level: float, settings: Settings) -> CellRecord:
        by_rate = self.axis(settings) == "rate"
        return CellRecord(
            cell=0,
            profile=self.name,
            users=None if by_rate else int(level),
            rate=level if by_rate else None,
            input_tokens=self.sole.input_tokens if self.sole else None,
            output_tokens=self.sole.output_tokens if self.sole else None,
            slo=self.sole.slo if self.sole else None,
            finite=self.finite,
        )


def same_cell(one: CellRecord, other: CellRecord) -> bool:
    fields = ("profile", "users", "rate", "input_tokens")
    return all(getattr(one, field) == getattr(other, field) for field in fields)


def plan_curves(settings: Settings, user_classes: Sequence[type[LLMUser]]) -> list[CurveSpec]:
    players = [user_class for user_class in user_classes if plays_profile(user_class)]
    own_names = [user_class.__name__ for user_class in user_classes if user_class.tasks]
    if not players and (settings.profiles or settings.input_tokens or settings.output_tokens):
        raise InputError(
            "The locustfile's users run only their own tasks, so a profile or a length has "
            "nothing to change. Leave those options out."
        )
    casts = [
        dict.fromkeys([player.__name__ for player in players], load_workload(source))
        for source in settings.profiles
    ] or [{player.__name__: _own_workload(player) for player in players}]
    curves = []
    for cast in casts:
        names = sorted({*(workload.name for workload in cast.values()), *own_names})
        lengths: Sequence[int | None] = settings.input_tokens or [None]
        for input_tokens in lengths:
            workloads = {
                user_class: workload.with_lengths(input_tokens, settings.output_tokens)
                for user_class, workload in cast.items()
            }
            sole = next(iter(workloads.values())) if len(names) == 1 and not own_names else None
            curves.append(CurveSpec("+".join(names), workloads, sole))
    if len({curve.name for curve in curves}) < len(casts):
        raise InputError("--profile: two of the profiles have the same name. Rename one.")
    for curve in curves:
        _check_load(curve, settings)
    return curves


def _own_workload(user_class: type[LLMUser]) -> Workload:
    if user_class.profile is None:
        raise InputError(
            f"{user_class.__name__} has neither a profile nor a task. Set its `profile`, "
            "or give --profile."
        )
    return load_workload(user_class.profile)


def _check_load(curve: CurveSpec, settings: Settings) -> None:
    process = curve.sole.process if curve.sole else None
    if settings.rates and not process:
        raise InputError("--rate plays one profile, which may be a mix. Name it with --profile.")
    if settings.rates and process == "all_at_once":
        raise InputError(f"--rate: {curve.name} sends all at once. Say how many with --users.")
    if settings.users == "auto" and process == "all_at_once":
        raise InputError(f"--users: {curve.name} sends all at once. Say how many, not auto.")
    if settings.users and process == "trace":
        raise InputError(f"--users: {curve.name} replays a trace. Scale it with --rate instead.")


def within_context(curves: list[CurveSpec], limit: int | None) -> tuple[list[CurveSpec], list[str]]:
    """The subjects that fit, and a note on each length that does not."""
    kept, notes = [], []
    for name in dict.fromkeys(curve.name for curve in curves):
        excesses = {s: _excess(s, limit) for s in curves if s.name == name}
        if all(excesses.values()):
            raise InputError(
                f"{next(iter(excesses.values()))}, and servers cut the output without a word. "
                "Lower --input-tokens or --output-tokens, or raise the server's --max-model-len."
            )
        kept += [curve for curve, excess in excesses.items() if not excess]
        notes += [
            f"Skipped {curve.sole.input_tokens if curve.sole else 'some'} tokens in: {excess}."
            for curve, excess in excesses.items()
            if excess
        ]
    return kept, notes


def _excess(curve: CurveSpec, limit: int | None) -> str:
    for workload in curve.workloads.values():
        name, tokens = workload.longest_request()
        if limit and tokens > limit:
            return (
                f"{name} needs up to {tokens} tokens of input plus output, but the server's "
                f"context is {limit}"
            )
    return ""
