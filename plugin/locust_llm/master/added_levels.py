"""The levels that `--resume --users` and `--resume --rate` add to a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from locust_llm.master.options import LoadOptions, RunCommandOptions
from locust_llm.master.plan import CurveSpec, with_load
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.options import whole_path
from locust_llm_core.runfolder.records import RunInfo

_OR_ANEW = "Name one of those, or start a new run in another --out."


def with_added_levels(
    curves: Sequence[CurveSpec], options: RunCommandOptions, earlier: RunInfo
) -> list[CurveSpec]:
    """Return the curves with the levels of every resume, and save this one's in `earlier`."""
    before = [*curves, *(each for load in earlier.added_loads for each in _asked(curves, load))]
    if earlier.state == "finished":  # its searches are over, whatever is added now
        before = [replace(curve, levels_to_choose=0) for curve in before]
    if not options.added_load:
        return _merged(before)
    added = dict(options.added_load)
    if "profile" in added:
        added["profile"] = "\n".join(_profile_names(curves, options))
    now = _asked(curves, added)
    merged = _merged([*before, *now])
    if _levels(merged) != _levels(_merged(before)) and added not in earlier.added_loads:
        earlier.added_loads.append(added)
    return merged


def _profile_names(curves: Sequence[CurveSpec], options: RunCommandOptions) -> list[str]:
    """Return the names of the profiles given now, which may be names or the run's own files."""
    names = list(dict.fromkeys(curve.name for curve in curves))
    known = dict(zip(map(whole_path, options.profile), names, strict=False))
    known |= {name: name for name in names}
    text = options.added_load["profile"]
    sources = [text] if text in names else LoadOptions.parse({"profile": text}).profile
    chosen = []
    for source in sources:
        if not (name := known.get(source) or known.get(whole_path(source))):
            raise InputError(
                f"{flag('profile')} {source} conflicts with {options.out}, which has "
                f"{', '.join(names)}. {_OR_ANEW}"
            )
        chosen.append(name)
    return chosen


def _asked(curves: Sequence[CurveSpec], added: Mapping[str, str]) -> list[CurveSpec]:
    """Return the curves that one resume's flags name, with only its levels."""
    load = LoadOptions.parse({name: text for name, text in added.items() if name != "profile"})
    if "profile" in added:
        curves = [curve for curve in curves if curve.name in added["profile"].split("\n")]
    if load.input_tokens:
        lengths = dict.fromkeys(curve.key.input_tokens for curve in curves)
        if unknown := [length for length in load.input_tokens if length not in lengths]:
            had = ", ".join(str(length or "its own lengths") for length in lengths)
            raise InputError(
                f"{flag('input_tokens')} {unknown[0]} conflicts with the run, which has {had}. "
                f"{_OR_ANEW}"
            )
        curves = [curve for curve in curves if curve.key.input_tokens in load.input_tokens]
    return [with_load(curve, load) for curve in curves]


def _merged(curves: Sequence[CurveSpec]) -> list[CurveSpec]:
    """Join the curves that have one key."""
    merged = {}
    for key in dict.fromkeys(curve.key for curve in curves):
        same = [curve for curve in curves if curve.key == key]
        loads = sorted({load for each in same for load in each.loads}, key=lambda load: load.level)
        to_choose = max(each.levels_to_choose for each in same)
        merged[key] = replace(same[0], loads=tuple(loads), levels_to_choose=to_choose)
    return list(merged.values())


def _levels(curves: Sequence[CurveSpec]) -> list[object]:
    return [(curve.loads, curve.levels_to_choose) for curve in curves]
