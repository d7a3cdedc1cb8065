"""`locust-llm tune`: the server's limits that carry the most load within an SLO."""

import argparse
import multiprocessing
import shlex
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from locust_llm.cli.calibrate import SERVER_FLAGS
from locust_llm.cli.importing import locust_imported
from locust_llm.cli.predict import READING, add_options, add_sources, asked_curves, only
from locust_llm.master.options import LoadOptions, RunCommandOptions
from locust_llm.server.launch.variants import Variant, variants
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.twin import Twin
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_core.server_kinds import SERVER_KINDS, UNKNOWN, VLLM, Setting
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.twin.options import LimitOptions

EXAMPLE = """\
locust-llm tune runs/calibration --profile rag --slo 'ttft_p95<1.2s,tpot_p95<50ms'
locust-llm tune runs/calibration --profile rag --launch 'vllm serve MODEL' --out runs/tuning"""

_WORKLOAD = ("profile", "input_tokens", "output_tokens", "seed", "slo")
_MEASURING = (
    *("launch", "launch_timeout", "users", "rate", "duration", "warmup", "processes"),
    *SERVER_FLAGS,
)
_MEASURED_CANDIDATES = 3
_SHORT_NAMES: dict[Setting, str] = {
    "max_num_seqs": "seqs",
    "max_num_batched_tokens": "tokens",
    "padding_gap": "gap",
}
_PREDICTED_FOLDER = "predicted"


class _Search(NamedTuple):
    exit_code: int
    folder: Path
    to_measure: list[tuple[Variant, str]]  # each with its predicted rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The limits state the present setting, where the twin's differs. --launch measures that "
        "setting and the best three, by default with --rate auto."
    )
    add_sources(parser)
    add_options(parser, RunCommandOptions, _WORKLOAD)
    LimitOptions.add_flags(parser)
    add_options(parser, ReportOptions, READING)
    add_options(parser, RunCommandOptions, _MEASURING)
    parser.add_argument("--resume", action="store_true", help="measure what --out still lacks")


def main(arguments: argparse.Namespace) -> int:
    given = RunCommandOptions.given(arguments) | LimitOptions.given(arguments)
    given |= only(ReportOptions.given(arguments), READING)
    if "launch" not in given:
        if unused := [*only(given, _MEASURING), *(["resume"] if arguments.resume else [])]:
            raise InputError(
                f"{flag(unused[0])} is for measuring. Add {flag('launch')}, or drop it."
            )
        return _search(arguments.sources, given).exit_code
    if arguments.resume and "out" not in given:
        raise InputError("--resume needs --out, the folder of the search to carry on.")
    measuring = only(given, [*_WORKLOAD, *_MEASURING, "hardware", "model_config"])
    if "users" not in given:
        measuring.setdefault("rate", "auto")
    if "out" in given and not arguments.resume and any(Path(given["out"]).glob(f"*/{RUN_FILE}")):
        raise InputError(f"--out: {given['out']} holds runs. Add --resume, or name another folder.")
    # In a process of its own, so that the load does not share one with pandas.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        search = pool.submit(_search, arguments.sources, given).result()
    if search.exit_code:
        return search.exit_code
    with locust_imported():
        from locust_llm.hooks.commands.run_command import run_variants
    return run_variants(
        measuring | {"out": str(search.folder)},
        resume=arguments.resume,
        chosen=search.to_measure,
    )


def _search(sources: Sequence[Path], given: Mapping[str, str]) -> _Search:
    from locust_llm_reports.content.twin.tuning import choice_among, rate_text, tuning_document
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.twin.loading import load_twin
    from locust_llm_reports.twin.observations import check_text_only
    from locust_llm_reports.twin.tuning import Tuner
    from locust_llm_reports.twin_reports import folder_for, write_tuning

    load = LoadOptions.parse(only(given, [*_WORKLOAD, "out"]))
    options = ReportOptions.parse(only(given, ["slo"]))
    folder = folder_for(load.out, "tune", sources)
    asked, *others = asked_curves(load, options)
    if others:
        raise InputError(f"Give one {flag('profile')} at one length. It may be a mix.")
    if not (slo := asked.slo(options)):
        raise InputError(f"Give {flag('slo')}, like 'ttft_p95<1.2s,tpot_p95<50ms'.")
    check_text_only(asked.workload)
    fitted = load_twin(sources, ReportOptions.parse(only(given, READING)))
    present = _present_command(given.get("launch"), fitted)
    stated = _limits_in(present, fitted) | only(given, LimitOptions.declared())
    twin = LimitOptions.parse(stated).applied_to(fitted)

    print("Searching in the twin. This can take a minute.", flush=True)
    ranked = Tuner(twin, asked.workload, slo, load.seed).ranked()
    # Limits that were given as flags hold for every variant; the others stay as they are.
    base = LimitOptions.parse(given).limits
    if "launch" not in given:
        known = [name for name in _SHORT_NAMES if twin.origins.get(name) == "stated"]
        base = {n: value for n in known if (value := getattr(twin.settings, n))} | base
    commands = {id(each): _changed(present, twin, base, each.changes) for each in ranked}
    command = commands[id(choice_among(ranked))].command
    document = tuning_document(
        twin, asked.workload, slo, ranked, command, is_whole="launch" in given
    )
    own_folder = folder / _PREDICTED_FOLDER if "launch" in given else folder
    report = write_tuning(fitted, ranked, document, own_folder)
    print_report(report)
    print(flush=True)
    chosen = [each for each in ranked if not each.changes]
    chosen += [each for each in ranked if each.changes][:_MEASURED_CANDIDATES]
    to_measure = [(commands[id(each)], rate_text(each)) for each in chosen]
    return _Search(report.exit_code, folder, to_measure)


def _present_command(launch: str | None, twin: Twin) -> Variant:
    if launch:
        return variants(launch, None)[0]
    program = "vllm serve" if twin.server_kind in (VLLM.name, UNKNOWN.name) else "SERVER"
    return variants(f"{program} {shlex.quote(twin.model or 'MODEL')}", None)[0]


def _flags_of(twin: Twin) -> dict[str, str]:
    """Return the server's own flag or variable for each limit that it has."""
    kind = SERVER_KINDS.get(twin.server_kind, UNKNOWN)
    kind = VLLM if kind is UNKNOWN else kind
    return {name: own for name in _SHORT_NAMES if (own := kind.flag_for(name))}


def _limits_in(command: Variant, twin: Twin) -> dict[str, str]:
    found = {name: command.settings.get(own) for name, own in _flags_of(twin).items()}
    if twin.settings.padding_gap is None:
        found.pop("padding_gap", None)
    return {name: text for name, text in found.items() if text}


def _changed(
    present: Variant, twin: Twin, base: Mapping[str, int], changes: Mapping[str, int]
) -> Variant:
    flags = _flags_of(twin)
    if missing := [name for name in changes if name not in flags]:
        raise InputError(f"{twin.server_kind} has no setting like {flag(missing[0])} to tune.")
    name = " ".join(f"{short}={changes[n]}" for n, short in _SHORT_NAMES.items() if n in changes)
    settings = {flags[n]: value for n, value in {**base, **changes}.items() if n in flags}
    return present.changed(name or "present", settings)
