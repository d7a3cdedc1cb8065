"""What tells one cell from another: its profile, its lengths and its load."""

from typing import ClassVar, Literal, NamedTuple

import msgspec

Axis = Literal["users", "rate"]


class Users(msgspec.Struct, frozen=True, tag=True):
    """A closed loop: each user waits for its reply."""

    level: int
    axis: ClassVar[Axis] = "users"


class Rate(msgspec.Struct, frozen=True, tag=True):
    """An open loop: this many conversations begin each second, however slow the server is."""

    level: float
    axis: ClassVar[Axis] = "rate"


class Burst(msgspec.Struct, frozen=True, tag=True):
    """This many conversations begin together, once."""

    level: int
    axis: ClassVar[Axis] = "users"


class TraceRate(msgspec.Struct, frozen=True, tag=True):
    """A trace is played once, scaled to this mean rate."""

    level: float
    axis: ClassVar[Axis] = "rate"


Load = Users | Rate | Burst | TraceRate
FINITE_LOADS = (Burst, TraceRate)  # measured from the first send to the last finish


def load_on(axis: Axis, level: float, *, finite: bool = False) -> Load:
    if axis == "users":
        return Burst(int(level)) if finite else Users(int(level))
    return TraceRate(level) if finite else Rate(level)


def describe_load(load: Load) -> str:
    """Name a load where it is not yet known whether its arrivals are requests or conversations."""
    if load.axis == "rate":
        return f"{load.level:g} arrivals/s"
    return "1 user" if load.level == 1 else f"{load.level:,} users"


class CurveKey(NamedTuple):
    """What the cells of one curve share."""

    profile: str
    input_tokens: int | None  # as asked for; the mean of a distribution
    output_tokens: int | None
    axis: Axis


class CellKey(NamedTuple):
    curve: CurveKey
    load: Load

    @property
    def level(self) -> float:
        return self.load.level

    @property
    def users(self) -> int | None:
        return int(self.level) if self.load.axis == "users" else None

    @property
    def rate(self) -> float | None:
        return self.level if self.load.axis == "rate" else None

    @property
    def finite(self) -> bool:
        return isinstance(self.load, FINITE_LOADS)


def cell_key(
    profile: str, load: Load, input_tokens: int | None = None, output_tokens: int | None = None
) -> CellKey:
    return CellKey(CurveKey(profile, input_tokens, output_tokens, load.axis), load)
