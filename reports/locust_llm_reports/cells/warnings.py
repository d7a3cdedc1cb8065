"""The closed list of reasons to doubt a cell, each with its fix."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from locust_llm_core.flags import with_flags

Verdict = Literal["valid", "suspect", "invalid"]

_MORE_CORES = "Add generator cores with --processes or more workers, or free the machine."
# An option's name in braces becomes its flag.
FIXES = {
    "client_lag": _MORE_CORES,
    "load_not_held": _MORE_CORES + " If requests were only about 1 ms late, more cores will not "
    "help: the generator needs that long between two requests, so use longer ones.",
    "generator_fault": "Fix the worker or task that is named, and run the cell again.",
    "rows_lost": "Restore requests.csv from a copy, or run the cell again.",
    "thin_evidence": "Raise {duration}; for a trace or all_at_once, send more requests.",
    "not_steady": "Raise {warmup} or lower any {rate}, and keep other traffic off the server.",
    "server_drift": "Look in the server's log and in the plots over time for a cause, such as a "
    "cache that fills, a leak or other traffic. Plan with the worse figures.",
    "lengths_off_target": "Use a server that honours ignore_eos, and a context that fits.",
    "estimated_counts": "Let stream_options and usage through the server and any gateway.",
    "usage_disagrees": "Measure the server without its gateway, or have it stream and count all "
    "of its reasoning.",
    "hidden_reasoning": "To time the model's first token, have the server stream its reasoning, "
    "or turn reasoning off.",
    "content_filter": "Use prompts that the filter passes, or measure with the filter off.",
    "cache_hits": "Use more prompts, or ask for the hits with shared_prefix.",
    "buffering": "Turn off response buffering in any proxy. With no proxy, the server is short of "
    "CPU, and sends its tokens in bunches.",
    "failures": "See the failures by cause and the server's log. If a lower load has none, stay "
    "below this one.",
    "broken_replies": "Some servers cannot parse what a model writes past its natural end. If "
    "this happens at a low load too, set `ignore_eos: false` in the profile.",
    "overloaded": "Lower {rate} or add replicas; if the server is meant to hold more, raise "
    "{warmup} and {max_in_flight}.",
    "server_restarted": "See the server's log; if this load brings it down, stay below it.",
    "drift": "Look for other traffic, throttling or a leak on the server, and start a new run.",
    "compile_stall": "Run again on the warm server, or raise {warmup}.",
    "counts_disagree": "Keep other traffic off the server, and give every replica's {metrics_url}.",
    "replica_idle": "Spread the load over all of them, as {hosts} does, or count only the busy "
    "ones in {replicas}. Until then, the advice for one replica is too low.",
    "replicas_differ": "The advice is for their average. Compare their settings, chips and other "
    "traffic, and how any gateway routes, or measure each alone.",
    "simulator_behind": "Lower the simulator's --time-scale, or give it a core of its own.",
    "beyond_hardware": "Check {hardware}, and repeat the test with unique prompts.",
}


@dataclass(frozen=True)
class CellWarning:
    code: str
    evidence: str  # one sentence, with the numbers
    severity: Literal["suspect", "invalid"] = "suspect"

    @property
    def fix(self) -> str:
        return with_flags(FIXES[self.code])


def verdict_of(warnings: Iterable[CellWarning]) -> Verdict:
    severities = {warning.severity for warning in warnings}
    return "invalid" if "invalid" in severities else "suspect" if severities else "valid"
