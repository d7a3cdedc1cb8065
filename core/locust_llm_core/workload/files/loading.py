"""From a built-in's name, a file or a Profile to a Workload, with every file read."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.slo import Limit, Slo, parse_slo
from locust_llm_core.tables import column_key
from locust_llm_core.text import counted, one_line
from locust_llm_core.workload.content.images import Image
from locust_llm_core.workload.content.prefixes import TracePrefixes
from locust_llm_core.workload.content.schemas import parse_response_format, parse_tools
from locust_llm_core.workload.content.tiles import make_tiles
from locust_llm_core.workload.distributions import fixed, observed
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.files.dataset_rows import RowReader
from locust_llm_core.workload.files.datasets import read_dataset
from locust_llm_core.workload.files.first_release import read_first_dataset
from locust_llm_core.workload.files.image_files import read_cell, read_folder
from locust_llm_core.workload.files.logs.hash_ids import read_prefixes
from locust_llm_core.workload.files.logs.reading import Log, read_log
from locust_llm_core.workload.files.logs.times import rounding_s
from locust_llm_core.workload.files.messages import UNRECORDED_REPLY
from locust_llm_core.workload.files.yaml_file import read_yaml
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.profile import Profile, ProfileSpec, parse_profile, spec_of
from locust_llm_core.workload.workload import DatasetSource, Part, Trace, Workload

_FEWEST_STEPS = 5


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


def load_workload(source: str | Path | Profile, *, first_release: bool = False) -> Workload:
    """Read a profile and its files. `first_release` reads those as it did, to resume its runs."""
    if isinstance(source, Profile):
        return _complete(spec_of(source), Path(), first_release)
    if not isinstance(source, str | Path):
        raise InputError(
            f"A profile is a built-in's name, a file or a Profile, not a {type(source).__name__}."
        )
    path = find_profile(source)
    return _complete(parse_profile(read_yaml(path)), path.parent, first_release)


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


def _complete(spec: ProfileSpec, folder: Path, first_release: bool) -> Workload:
    given, arrivals = spec.source.pairs(), spec.arrivals
    notes: list[str] = []
    limits: list[Limit] = []
    parts = [spec.part] if spec.part else _mixed_parts(spec, folder, first_release, notes, limits)
    if spec.slo:
        own = parse_slo(spec.slo)
        own.check_parts({spec.name, *(part.name for part in parts)}, given["slo"].where)
        check_slo(own, parts, given["slo"].where)
        replaced = {limit.name for limit in own.limits}
        limits = [*own.limits, *(limit for limit in limits if limit.name not in replaced)]
    if spec.part:
        notes += _read_content(spec.part, given, folder)
    if (part := spec.part) and (dataset := part.dataset):
        path = _resolve(dataset.path, folder)
        with _named_by(_path_field(given["dataset"])):
            if first_release:
                part.rows = read_first_dataset(path, dataset.column)
            else:
                reader = _row_reader(part, dataset, path.parent)
                part.rows, of_rows = read_dataset(path, reader, dataset.rows)
                notes += of_rows
        _check_dataset(part, given)
        notes += [f"{path.name}: {note}" for note in _settle_turns(part)]
    trace = prefixes = None
    if arrivals.path:
        with _named_by(_path_field(given["arrivals"])):
            path = _resolve(arrivals.path, folder)
            log = read_log(path, arrivals.columns, first_release=first_release)
            trace = _trace(log, parts)
        notes += [*log.notes, *(f"{path.name}: {note}" for note in _trace_notes(log, trace))]
        prefixes = _prefixes(log, trace, spec, notes)
    return Workload(
        name=spec.name,
        parts=parts,
        slo=str(Slo(tuple(limits))) or None,
        process=arrivals.process,
        cv=arrivals.cv,
        trace=trace,
        prefixes=prefixes,
        notes=list(dict.fromkeys(map(one_line, notes))),
    )


def check_slo(slo: Slo, parts: list[Part], what: str) -> None:
    """Refuse a limit that could never be judged, since it is on the tokens of embeddings."""
    for limit in slo.limits:
        limited = [part for part in parts if limit.part in (None, part.name)]
        if limit.metric != "e2e" and limited and all(part.embeds for part in limited):
            raise InputError(
                f"{what}: {limit} cannot be measured in the profile {limited[0].name!r}, since a "
                "reply of embeddings comes in one piece. Limit e2e instead, like e2e_p95<500ms."
            )


def _read_content(part: Part, given: dict[str, Field], folder: Path) -> list[str]:
    """Read the files of the part's schema, tools and images, and return notes on them."""
    for name, parse in (("response_format", parse_response_format), ("tools", parse_tools)):
        if isinstance(source := getattr(part, name), str):
            with _named_by(given[name]):
                setattr(part, name, parse(read_yaml(_resolve(source, folder), is_json=True)))
    notes: list[str] = []
    if part.images:
        part.tiles = make_tiles()
    if part.images and part.images.path:
        with _named_by(_path_field(given["images"])):
            part.image_files, notes = read_folder(_resolve(part.images.path, folder))
    if part.ignore_eos and not (part.embeds or part.holds_length(calls_tool=False)):
        notes.append(
            f"{part.name}: ignore_eos is off, since a reply that follows a schema ends with it. "
            "The output length is only a limit."
        )
    return notes


def _prefixes(log: Log, trace: Trace, spec: ProfileSpec, notes: list[str]) -> TracePrefixes | None:
    arrivals, part = spec.arrivals, spec.part
    if arrivals.prefixes is False:
        return None
    if not log.hash_ids:
        obstacle = "it has no hash_ids"
    elif not (part and trace.input_tokens):
        obstacle = "its hash_ids need its own input lengths, which the profile replaces"
    elif part.shared_prefix or part.embeds:
        obstacle = "its hash_ids cannot go with a shared_prefix or with embeddings"
    else:
        with _named_by(_path_field(spec.source.pairs()["arrivals"])):
            prefixes, note = read_prefixes(log, arrivals.block_tokens)
        notes.append(note)
        return prefixes
    problem = f"{log.path.name}: no prefixes are replayed, since {obstacle}."
    if arrivals.prefixes or arrivals.block_tokens:
        field = spec.source.pairs()["arrivals"]
        raise field.error(f"{problem} Change that, or remove prefixes and block_tokens.")
    if log.hash_ids:
        notes.append(problem)
    return None


def _mixed_parts(
    spec: ProfileSpec, folder: Path, first_release: bool, notes: list[str], limits: list[Limit]
) -> list[Part]:
    """Return the parts of a mix, and add their notes and their SLOs' limits to those lists."""
    parts: dict[str, Part] = {}
    total = sum(entry.weight for entry in spec.mix)
    items = spec.source.pairs()["mix"].items()
    for (entry, weight, slo), item in zip(spec.mix, items, strict=True):
        part_folder = folder
        if isinstance(entry, str):
            with _named_by(item.pairs()["profile"]):
                path = find_profile(entry, folder)
                entry, part_folder = parse_profile(read_yaml(path)), path.parent
        if entry.mix:
            raise item.error("a mix cannot hold a mix. List its profiles in the outer one.")
        alone = _complete(entry, part_folder, first_release)
        (part,) = alone.parts
        notes += alone.notes
        if text := slo or alone.slo:
            own = parse_slo(text)
            own.check_parts([part.name], item.where)
            limits += {limit.name: limit for limit in own.for_part(part.name).limits}.values()
        if part.name in parts:
            raise item.error(f"two parts are named {part.name}. Rename or remove one.")
        part.share = weight / total
        if part.share < 1e-6:
            raise item.error("its weight is under a millionth of the total. Raise it.")
        parts[part.name] = part
    return list(parts.values())


def _row_reader(part: Part, dataset: DatasetSource, folder: Path) -> RowReader:
    def read_images(value: Any) -> list[Image]:
        images = read_cell(value, folder)
        part.image_files += [Image(image.width, image.height) for image in images]
        return images

    overridden = set(map(column_key, part.request_fields(calls_tool=False)))
    if part.system_prompt:
        overridden.add("system")
    ignored = set(map(column_key, dataset.ignore))
    conversations = KINDS[part.endpoint].takes_conversations
    column = part.images.column if part.images else None
    return RowReader(dataset.column, ignored, overridden, conversations, column, read_images)


def _settle_turns(part: Part) -> Iterator[str]:
    """Play a list of questions as a conversation, and yield notes on how rows are played."""
    unanswered = [row for row in part.rows if UNRECORDED_REPLY in row.messages]
    if unanswered and not part.turns:
        asked = max(sum(m["role"] == "user" for m in row.messages) for row in part.rows)
        part.turns = fixed(asked)
        yield "its turns have no recorded replies, so they are sent one by one, up to `turns`."
    with_results = sum(any(m["role"] == "tool" for m in row.messages) for row in part.rows)
    if part.turns and with_results:
        yield (
            f"the tools' calls and results of {counted(with_results, 'row')} are not sent, since "
            "with `turns` the model's replies replace them."
        )
    constrained = sum(row.constrains_reply for row in part.rows)
    if part.ignore_eos and constrained:
        yield (
            f"ignore_eos is off for {counted(constrained, 'row')} with a response_format or a "
            "forced tool, so the output length is only a limit there."
        )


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
    if part.images and part.images.column and not part.image_files:
        column = fields["images"].pairs()["column"]
        raise column.error("no row of the dataset has this field. Name the one with the images.")
    if "ignore_eos" in fields and part.ignore_eos and part.mean_output_tokens is None:
        raise fields["ignore_eos"].error("replies would never end. Add output_tokens.")


def _trace(log: Log, parts: list[Part]) -> Trace:
    """Return a log's trace, which supplies the lengths that a lone synthetic profile leaves out."""
    path = log.path
    if not log.at_s or not max(log.at_s):
        raise InputError(f"{path} needs a column such as timestamp, with two different times.")
    order = sorted(range(len(log.at_s)), key=log.at_s.__getitem__)
    trace = Trace([log.at_s[index] for index in order])
    for name in ("input_tokens",) if parts[0].embeds else ("input_tokens", "output_tokens"):
        if len(parts) > 1 or not parts[0].synthetic or getattr(parts[0], name):
            continue
        lengths = getattr(log, name)
        if not any(lengths):
            raise InputError(
                f"{path} has no {name} of a request that succeeded. Add the column, or the "
                "profile's field."
            )
        setattr(parts[0], name, observed(filter(None, lengths)))
        setattr(trace, name, [lengths[index] for index in order])
    return trace


def _trace_notes(log: Log, trace: Trace) -> Iterator[str]:
    if failed := log.failed.count(True):
        yield (
            f"{failed:,} of its {len(log.failed):,} requests failed or have no output. They are "
            "sent at their times, but not with their own lengths."
        )
    step_s, instants = rounding_s(trace.at_s), len(set(trace.at_s))
    if step_s and instants >= _FEWEST_STEPS and len(trace.at_s) >= 1.5 * instants:
        yield (
            f"its times go in steps of {step_s:.3g} s, so requests are sent in bursts, which "
            "raises latency. If the times were rounded, fit it with `locust-llm profile from`."
        )
