"""`locust-llm padding`: which VLLM_TPU_BUCKET_PADDING_GAP suits a workload."""

import argparse
import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from locust_llm.cli.modelled_server import (
    ModelledServer,
    add_server_arguments,
    read_server_arguments,
)
from locust_llm_core.errors import InputError
from locust_llm_core.model.buckets import GAP_VARIABLE, parse_gap
from locust_llm_core.model.transformer import find_model
from locust_llm_core.units import parse_count
from locust_llm_reports.advice.padding import (
    AS_GOOD,
    Estimate,
    Lengths,
    estimate,
    recommend,
    replay,
)

EXAMPLE = "locust-llm padding --profile generation --users 32,128"

_SAMPLES = 500
_MOST_SAMPLED_TOKENS = 20_000_000
_DEFAULT_USERS = "16,32,64,128"
_MOST_VALUES = 32
_HUB_NAMES = {
    "gemma-3-12b": "google/gemma-3-12b-it",
    "gemma-3-27b": "google/gemma-3-27b-it",
    "gemma-4-26b-a4b": "google/gemma-4-26B-A4B-it",
}


@dataclass(frozen=True)
class _Load:
    profile: str
    users: int
    lengths: list[Lengths]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", nargs="?", type=Path, help="a run folder, whose lengths and levels are replayed")
    add("--profile", action="append", metavar="NAME_OR_FILE", help="a workload, if no run is named")
    add(
        "--users",
        metavar="N,...",
        help=f"levels of users (default: the run's, or {_DEFAULT_USERS})",
    )
    add("--gap", default="64,128,256,512,1024,2048", metavar="N,...", help="gaps to compare with 0")
    add_server_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    if bool(arguments.run) == bool(arguments.profile):
        raise InputError("Give a run folder or --profile, like --profile generation.")
    gaps = sorted({0, *(parse_gap(gap, "--gap") for gap in _items(arguments.gap, "--gap"))})
    users = _items(arguments.users or _DEFAULT_USERS, "--users")
    levels = sorted({parse_count(level, "--users", high=10_000) for level in users})
    if arguments.run:
        loads, length_flags = _loads_of_run(arguments, levels if arguments.users else None)
    else:
        length_flags = []
        samples = [_sample(source) for source in arguments.profile]
        loads = [_Load(name, level, lengths) for name, lengths in samples for level in levels]
    modelled = read_server_arguments(arguments, gap=None)
    _check_is_tpu(modelled)
    steps, limits = modelled.steps, modelled.limits
    replays = [replay(load.lengths, load.users, limits, steps) for load in loads]

    print(
        f"An estimate, not a measurement: {modelled.description}, "
        f"with up to {limits.max_num_batched_tokens:,} tokens a step."
    )
    for profile in dict.fromkeys(load.profile for load in loads):
        own = [pair for pair in zip(loads, replays, strict=True) if pair[0].profile == profile]
        print(f"\n{profile}, the mean over {_listed([load.users for load, _ in own])} users")
        _print_table([estimate([r for _, r in own], gap, limits, steps) for gap in gaps])
    estimates = [estimate(replays, gap, limits, steps) for gap in gaps]
    best = recommend(estimates)
    print(f"\n{_advice(best, estimates[0])}")

    rival = best.gap or min(estimates[1:] or estimates, key=lambda e: e.padding_share).gap
    server = _server_command(arguments.model, modelled)
    command = ["locust-llm", "run", "--launch", server]
    command += ["--vary", f"{GAP_VARIABLE}={_listed([0, rival])}"]
    command += [
        word for source in arguments.profile or ["PROFILE"] for word in ("--profile", source)
    ]
    command += [*length_flags, "--users", _listed([load.users for load in loads])]
    print(f"\nTo measure it on a TPU host:\n  {shlex.join(command)}")
    return 0


def _check_is_tpu(modelled: ModelledServer) -> None:
    if modelled.twin:
        modelled.twin.check_is_tpu("Padding")
    elif modelled.hardware and not modelled.hardware.is_tpu:
        raise InputError(
            f"--hardware: {modelled.hardware.name} is no TPU, and only a TPU has "
            f"{GAP_VARIABLE}. Name one, like v6e-2x2."
        )


def _server_command(model: str | None, modelled: ModelledServer) -> str:
    model, limits = model or modelled.model_name, modelled.limits
    words = ["vllm", "serve", _HUB_NAMES.get(model, model.removesuffix("/config.json"))]
    if modelled.hardware:
        words += ["--tensor-parallel-size", str(modelled.hardware.devices)]
    words += ["--max-num-seqs", str(limits.max_num_seqs)]
    words += ["--max-num-batched-tokens", str(limits.max_num_batched_tokens)]
    # A model's whole context may not fit in the KV cache, and vLLM then refuses to start.
    return shlex.join([*words, "--max-model-len", "auto", "--disable-chunked-mm-input"])


def _items(text: str, flag: str) -> list[str]:
    if len(items := text.split(",")) > _MOST_VALUES:
        raise InputError(f"{flag}: give at most {_MOST_VALUES} values.")
    return items


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, sorted(set(numbers))))


def _print_table(estimates: Sequence[Estimate]) -> None:
    print(f"{'Gap':>6}  {'Shapes':>6}  {'Compute on padding':>18}  {'Time lost':>9}  Buckets")
    for row in estimates:
        sizes = list(map(str, row.buckets))
        shown = " ".join(sizes if len(sizes) <= 11 else [*sizes[:8], "...", sizes[-1]])
        shares = f"{row.padding_share:>18.1%}  {row.time_share:>9.1%}"
        print(f"{row.gap:>6}  {len(sizes):>6}  {shares}  {shown}")


def _advice(best: Estimate, default: Estimate) -> str:
    if not best.gap:
        return f"Recommended: {GAP_VARIABLE}=0, the default. No gap saves {AS_GOOD:.0%} overall."
    return (
        f"Recommended: {GAP_VARIABLE}={best.gap}. Padding then takes about {best.time_share:.1%} "
        f"of the time, not {default.time_share:.1%}, with {len(best.buckets)} shapes to compile "
        f"at start-up, not {len(default.buckets)}."
    )


def _sample(source: str) -> tuple[str, list[Lengths]]:
    """Return a profile's name, and the lengths that its requests leave the chips to compute."""
    from locust_llm_core.model.replay import turn_lengths
    from locust_llm_core.workload.conversations import Conversations
    from locust_llm_core.workload.files.loading import load_workload

    workload = load_workload(source)
    overheads = {part.name: len((part.system_prompt or "").split()) for part in workload.parts}
    conversations = Conversations(workload, overheads, seed=0, cell=0)
    lengths: list[Lengths] = []
    while len(lengths) < _SAMPLES and sum(map(sum, lengths)) < _MOST_SAMPLED_TOKENS:
        drawn = conversations.draw()
        (first, output), *later = map(turn_lengths, drawn.turns)
        lengths.append(Lengths(first - (drawn.cacheable_tokens or 0), output))
        lengths += map(Lengths._make, later)
    return workload.name, lengths


def _loads_of_run(
    arguments: argparse.Namespace, levels: list[int] | None
) -> tuple[list[_Load], list[str]]:
    """Return a run's loads, and the flags that set its lengths. Fill in the flags left out."""
    import numpy as np

    from locust_llm_core.runfolder.reader import read_run
    from locust_llm_reports.cells.figures import window_of
    from locust_llm_reports.cells.rows import Rows

    run = read_run(arguments.run)
    options = run.info.options
    replicas = parse_count(options.get("replicas") or 1, "run.json: replicas")
    arguments.profile = [name for name in str(options.get("profile") or "").split(",") if name]
    if not arguments.twin:
        arguments.hardware = arguments.hardware or options.get("hardware")
        with contextlib.suppress(InputError):  # the first line printed names the model assumed
            served = options.get("model_config") or run.info.server.model
            find_model(served)
            arguments.model = arguments.model or served
    loads = []
    for record in run.info.finished_cells:
        rows, window = Rows.of(run.requests).of_attempt(record), window_of(record)
        done = rows.where(rows.ok & (rows["input_tokens"] * rows["output_tokens"] > 0))
        fresh = (done["input_tokens"] - np.nan_to_num(done["cached_tokens"])).clip(1)
        pairs = zip(fresh[-_SAMPLES:], done["output_tokens"][-_SAMPLES:], strict=True)
        if lengths := [Lengths(int(inputs), int(outputs)) for inputs, outputs in pairs]:
            in_flight = window.overlap_s(rows["sent_at"], rows.ended_at).sum() / window.seconds
            for users in levels or [max(1, round(in_flight / replicas))]:
                loads.append(_Load(record.profile, users, lengths))
    if not loads:
        raise InputError(f"{arguments.run} has no finished cell with a success. Give --profile.")
    names = [name for name in ("input_tokens", "output_tokens") if options.get(name)]
    return loads, [f"--{name.replace('_', '-')}={options[name]}" for name in names]
