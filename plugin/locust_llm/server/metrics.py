"""Reads a Prometheus page. That shares a process with the load, so it does little."""

import functools
import math
import re

from locust_llm_core.server_kinds import SERVER_KINDS, UNKNOWN, ServerKind

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
# SGLang's schedulers may each repeat one figure, and give its parts by priority beside it.
_REPEATING_LABELS = re.compile(r'\b(?:tp_rank|pp_rank|moe_ep_rank|priority)="[^"]*"')


def kind_of_page(page: str) -> ServerKind:
    publishers = (kind for kind in SERVER_KINDS.values() if kind.series)
    return next((kind for kind in publishers if _lines(kind.name).search("\n" + page)), UNKNOWN)


def parse_page(page: str, kind: ServerKind) -> dict[str, float]:
    """Return each column's value. Engines are added up; of their KV caches, the fullest counts."""
    if not kind.series:
        return {}
    found: dict[str, dict[str, float]] = {}  # by name, then by labels
    for name, labels, text in _lines(kind.name).findall("\n" + page):
        try:
            value = float(text)
        except ValueError:
            continue
        if 'tp_rank="' in labels:
            labels = _REPEATING_LABELS.sub("", labels)
        if 0 <= value < 1e18:
            by_labels = found.setdefault(name.replace(":", "_"), {})
            by_labels[labels] = max(value, by_labels.get(labels, 0.0))
    columns = dict.fromkeys(kind.unpublished_while_zero, 0.0) if found else {}
    for column, names in kind.series.items():
        for series in reversed(names):
            name, _, label = series.removesuffix("}").partition("{")
            by_labels = found.get(name.replace(":", "_"), {})
            if values := [value for labels, value in by_labels.items() if label in labels]:
                columns[column] = max(values) if column == "kv_usage" else math.fsum(values)
    return columns


def labels_in(page: str, name: str) -> list[dict[str, str]]:
    """Return the labels of each series of that name."""
    lines = re.findall(rf"^{name.replace(':', '[:_]')}\{{(.*)\}}", page, re.MULTILINE)
    return [dict(_LABEL.findall(line)) for line in lines]


@functools.cache
def _lines(kind_name: str) -> re.Pattern[str]:
    """Return a pattern for the lines that we read. A full parser would take 20 ms a page."""
    series = [each for names in SERVER_KINDS[kind_name].series.values() for each in names]
    names = "|".join(each.partition("{")[0].replace(":", "[:_]") for each in series)
    return re.compile(rf"\n({names})(?:\{{(.*)\}}[ \t]*|[ \t]+)([^\s{{}}]+)")
