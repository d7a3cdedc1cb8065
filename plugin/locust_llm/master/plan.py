"""Which cells a run has: each curve, at each level of load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from locust_llm.master.options import (
    DEFAULT_USERS,
    LEVELS_AFTER_DEFAULT,
    LEVELS_OF_AUTO,
    LoadOptions,
    RunOptions,
)
from locust_llm.master.traffic import with_traffic
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.keys import (
    Axis,
    Burst,
    CellKey,
    CurveKey,
    Load,
    Rate,
    TraceRate,
    Users,
)
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.server_kinds import ServerKind
from locust_llm_core.workload.files.loading import check_slo, load_workload
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.workload import Workload
from locust_llm_reports.options import AdviceOptions


@dataclass(frozen=True)
class UserClass:
    """What the plan needs to know of a locustfile's LLMUser."""

    name: str
    profile: str | Path | Profile | None = None
    has_tasks: bool = False

    @property
    def plays_profile(self) -> bool:
        return self.profile is not None or not self.has_tasks


@dataclass(frozen=True, eq=False)
class CurveSpec:
    """One curve's worth of cells: a profile at one input length, or a locustfile's users."""

    name: str
    workloads: dict[str, Workload]  # by user class
    workload: Workload | None  # when every user plays this one, and nothing else
    axis: Axis = "users"
    loads: tuple[Load, ...] = ()
    levels_to_choose: int = 0  # the most that a search may add to `loads`

    @cached_property
    def key(self) -> CurveKey:
        if self.workload is None:
            return CurveKey(self.name, None, None, self.axis)
        return CurveKey(
            self.name, self.workload.input_tokens, self.workload.output_tokens, self.axis
        )

    @property
    def finite(self) -> bool:
        return any(isinstance(load, Burst | TraceRate) for load in self.loads)

    def connections(self, load: Load, max_in_flight: int) -> int:
        """Return the most requests that may be in flight."""
        return max_in_flight if load.axis == "rate" else int(load.level)

    def record(self, load: Load) -> CellRecord:
        record = CellRecord.of(CellKey(self.key, load))
        record.slo = self.workload.slo if self.workload else None
        record.course = self.workload.traffic if self.workload else []
        return record


def plan_curves(
    options: LoadOptions,
    user_classes: Sequence[UserClass],
    default_users: Sequence[int] | None = None,
    load: Callable[[str], Workload] = load_workload,
) -> list[CurveSpec]:
    players = [user_class for user_class in user_classes if user_class.plays_profile]
    own_names = [user_class.name for user_class in user_classes if user_class.has_tasks]
    sizes = options.input_tokens or options.output_tokens or options.image_size
    if not players and (options.profile or sizes):
        raise InputError(
            "The locustfile's users run only their own tasks, so a profile or a length has "
            "nothing to change. Leave those options out."
        )
    assignments = [
        dict.fromkeys([player.name for player in players], load(source))
        for source in options.profile
    ] or [{player.name: _own_workload(player) for player in players}]
    if options.image_size:
        assignments = [
            {name: workload.with_image_size(size) for name, workload in assigned.items()}
            for assigned in assignments
            for size in options.image_size
        ]
    curves = []
    for assigned in assignments:
        names = sorted({*(workload.name for workload in assigned.values()), *own_names})
        lengths: Sequence[int | None] = options.input_tokens or [None]
        for input_tokens in lengths:
            workloads = {
                user_class: workload.with_lengths(input_tokens, options.output_tokens)
                for user_class, workload in assigned.items()
            }
            only = next(iter(workloads.values())) if len(names) == 1 and not own_names else None
            curve = CurveSpec("+".join(names), workloads, only)
            curves.append(with_load(curve, options, default_users))
    if len({curve.name for curve in curves}) < len(assignments):
        raise InputError(f"{flag('profile')}: two of the profiles have the same name. Rename one.")
    if isinstance(options, AdviceOptions) and options.slo and not own_names:
        played = [workload for curve in curves for workload in curve.workloads.values()]
        named = {w.name for w in played} | {part.name for w in played for part in w.parts}
        options.slo.check_parts(named, flag("slo"))
        for workload in (curve.workload for curve in curves if curve.workload):
            check_slo(options.slo, workload.parts, flag("slo"))
    if isinstance(options, RunOptions) and options.traffic:
        return [_following(curve, options.traffic, options.duration) for curve in curves]
    return curves


def _following(curve: CurveSpec, file: Path, duration_s: float | None) -> CurveSpec:
    workload, load = with_traffic(curve.workload, file, duration_s)
    workloads = dict.fromkeys(curve.workloads, workload)
    return CurveSpec(curve.name, workloads, workload, load.axis, (load,))


def _own_workload(user_class: UserClass) -> Workload:
    if user_class.profile is None:
        raise InputError(
            f"{user_class.name} has neither a profile nor a task. Set its `profile`, "
            f"or give {flag('profile')}."
        )
    return load_workload(user_class.profile)


def with_load(
    curve: CurveSpec, options: LoadOptions, default_users: Sequence[int] | None = None
) -> CurveSpec:
    """Return the curve with the levels that these options ask for."""
    loads = _loads(curve.workload, options, default_users or DEFAULT_USERS)
    if not loads:
        axis: Axis = "rate" if options.rate else "users"
        return replace(curve, axis=axis, loads=(), levels_to_choose=LEVELS_OF_AUTO)
    ours = isinstance(loads[0], Users) and not (options.users or default_users)
    further = LEVELS_AFTER_DEFAULT if ours else 0
    return replace(curve, axis=loads[0].axis, loads=loads, levels_to_choose=further)


def _loads(
    workload: Workload | None, options: LoadOptions, default_users: Sequence[int]
) -> tuple[Load, ...]:
    """Return the levels, or none where a search chooses them all."""
    users, rate = flag("users"), flag("rate")
    if workload and workload.process == "trace":
        if options.rate == "auto":
            raise InputError(f"{rate}: {workload.name} replays a trace. Give its rates, not auto.")
        if options.users:
            raise InputError(
                f"{users}: {workload.name} replays a trace. Scale it with {rate} instead."
            )
        return tuple(map(TraceRate, options.rate or [round(workload.trace_rate or 1.0, 6)]))
    if workload and workload.process == "all_at_once":
        if options.rate:
            raise InputError(
                f"{rate}: {workload.name} sends all at once. Say how many with {users}."
            )
        if options.users == "auto":
            raise InputError(f"{users}: {workload.name} sends all at once. Say how many, not auto.")
        return tuple(map(Burst, options.users or default_users))
    if options.rate and not workload:
        raise InputError(
            f"{rate} plays one profile, which may be a mix. Name it with {flag('profile')}."
        )
    if options.rate:
        return () if options.rate == "auto" else tuple(map(Rate, options.rate))
    return () if options.users == "auto" else tuple(map(Users, options.users or default_users))


def within_context(
    curves: list[CurveSpec], limit: int | None, kind: ServerKind
) -> tuple[list[CurveSpec], list[str]]:
    """Return the curves that fit, and a note on each length that does not."""
    kept, notes = [], []
    for name in dict.fromkeys(curve.name for curve in curves):
        excesses = {s: _excess(s, limit) for s in curves if s.name == name}
        if all(excesses.values()):
            curve, problem = next(iter(excesses.items()))
            lower = flag("input_tokens")
            if not all(part.embeds for each in curve.workloads.values() for part in each.parts):
                problem += ", and servers cut the output without a word"
                lower += f" or {flag('output_tokens')}"
            context = kind.flag_for("context_tokens") or "context"
            raise InputError(f"{problem}. Lower {lower}, or raise the server's {context}.")
        kept += [curve for curve, excess in excesses.items() if not excess]
        notes += [
            f"Skipped {curve.key.input_tokens or 'some'} tokens in: {excess}."
            for curve, excess in excesses.items()
            if excess
        ]
    return kept, notes


def _excess(curve: CurveSpec, limit: int | None) -> str:
    for workload in curve.workloads.values():
        name, tokens = workload.longest_request()
        if limit and tokens > limit:
            embeds = any(part.embeds for part in workload.parts if part.name == name)
            what = "for one text" if embeds else "of input plus output"
            return f"{name} needs up to {tokens} tokens {what}, but the server's context is {limit}"
    return ""
