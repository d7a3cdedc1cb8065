"""From a built-in's name, a file or a Profile to a Workload, with every file read."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.workload.distributions import observed
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.files.datasets import read_dataset
from locust_llm_core.workload.files.logs import read_log
from locust_llm_core.workload.files.yaml_file import read_yaml
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.profile import Profile, ProfileSpec, parse_profile, spec_of
from locust_llm_core.workload.workload import Part, Trace, Workload


def _builtins() -> dict[str, Path]:
    folder = Path(str(resources.files("locust_llm_core.profiles")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def builtin_names() -> list[str]:
    return list(_builtins())


def builtin_purposes() -> dict[str, str]:
    """Return the comment that opens each built-in, by its name."""
    return {
        name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        for name, path in _builtins().items()
    }


def find_profile(source: str | Path, folder: Path = Path()) -> Path:
    """Return a profile's file. A built-in's name always means the built-in: ./chat names a file."""
    builtins = _builtins()
    if source in builtins:
        return builtins[str(source)]
    path = _resolve(source, folder)
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    if Path(source).suffix or len(Path(source).parts) > 1:
        return path  # reading it will say what is wrong
    nearby = [path.name for path in folder.glob("*.y*ml")]
    raise InputError(
        f"{str(source)!r:.80} is neither a built-in profile nor a file."
        f"{did_you_mean(str(source), [*builtins, *nearby])} Built in: {', '.join(builtins)}."
    )


def load_workload(source: str | Path | Profile) -> Workload:
    if isinstance(source, Profile):
        return _complete(spec_of(source), Path())
    if not isinstance(source, str | Path):
        raise InputError(
            f"A profile is a built-in's name, a file or a Profile, not a {type(source).__name__}."
        )
    path = find_profile(source)
    return _complete(parse_profile(read_yaml(path)), path.parent)


def _resolve(name: object, folder: Path) -> Path:
    path = folder / os.path.expanduser(str(name))
    return path if os.path.exists(path) else Path(str(path).replace("\\", "/"))


@contextlib.contextmanager
def _named_by(field: Field) -> Iterator[None]:
    """Add to an error in a file the line of the profile that led there."""
    try:
        yield
    except InputError as error:
        raise field.error(str(error)) from None


def _path_field(field: Field) -> Field:
    return field.pairs()["path"] if isinstance(field.value, Mapping) else field


def _complete(spec: ProfileSpec, folder: Path) -> Workload:
    given, arrivals = spec.source.pairs(), spec.arrivals
    parts = [spec.part] if spec.part else _mixed_parts(spec, folder)
    workload = Workload(
        name=spec.name, parts=parts, slo=spec.slo, process=arrivals.process, cv=arrivals.cv
    )
    if spec.part and (dataset := spec.part.dataset):
        with _named_by(_path_field(given["dataset"])):
            spec.part.rows = read_dataset(_resolve(dataset.path, folder), dataset.column)
        _check_dataset(spec.part, given)
    if arrivals.path:
        with _named_by(_path_field(given["arrivals"])):
            workload.trace = _read_trace(_resolve(arrivals.path, folder), parts)
    return workload


def _mixed_parts(spec: ProfileSpec, folder: Path) -> list[Part]:
    parts: dict[str, Part] = {}
    total = sum(weight for _, weight in spec.mix)
    for (entry, weight), item in zip(spec.mix, spec.source.pairs()["mix"].items(), strict=True):
        part_folder = folder
        if isinstance(entry, str):
            with _named_by(item.pairs()["profile"]):
                path = find_profile(entry, folder)
                entry, part_folder = parse_profile(read_yaml(path)), path.parent
        if entry.mix:
            raise item.error("a mix cannot hold a mix. List its profiles in the outer one.")
        (part,) = _complete(entry, part_folder).parts
        if part.name in parts:
            raise item.error(f"two parts are named {part.name}. Rename or remove one.")
        part.share = weight / total
        if part.share < 1e-6:
            raise item.error("its weight is under a millionth of the total. Raise it.")
        parts[part.name] = part
    return list(parts.values())


def _check_dataset(part: Part, fields: dict[str, Field]) -> None:
    roles = [[message["role"] for message in row.messages] for row in part.rows]
    if part.turns and part.turns.largest > 1 and all(row.count("user") < 2 for row in roles):
        raise fields["turns"].error("no row of the dataset has a second user message. Remove it.")
    if part.system_prompt and any("system" in row for row in roles):
        raise fields["system_prompt"].error("the dataset has system messages too. Keep one.")
    if not KINDS[part.endpoint].takes_conversations and not all(
        len(row.messages) == 1 and isinstance(row.messages[0].get("content"), str)
        for row in part.rows
    ):
        raise fields["endpoint"].error("the dataset holds conversations, which need chat.")
    if "ignore_eos" in fields and part.ignore_eos and part.mean_output_tokens is None:
        raise fields["ignore_eos"].error("replies would never end. Add output_tokens.")


def _read_trace(path: Path, parts: list[Part]) -> Trace:
    """Read a trace, which supplies the lengths that a lone synthetic profile leaves out."""
    log = read_log(path)
    if not log.at_s or not max(log.at_s):
        raise InputError(f"{path} needs a column such as timestamp, with two different times.")
    order = sorted(range(len(log.at_s)), key=log.at_s.__getitem__)
    trace = Trace([log.at_s[index] for index in order])
    for name in ("input_tokens", "output_tokens"):
        if len(parts) > 1 or not parts[0].synthetic or getattr(parts[0], name):
            continue
        lengths = getattr(log, name)
        if not any(lengths):
            raise InputError(f"{path} has no {name}. Add the column, or the profile's field.")
        setattr(parts[0], name, observed(filter(None, lengths)))
        setattr(trace, name, [lengths[index] for index in order])
    return trace
