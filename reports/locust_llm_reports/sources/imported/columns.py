"""Gives each column of a table of results its meaning, by its heading or by --column."""

from collections.abc import Sequence

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.tables import Table, column_key
from locust_llm_reports.sources.imported.headings import Meaning, meaning_of

_EXAMPLES = (
    *("users", "rate", "total_tokens_per_s", "input_tokens_per_s", "output_tokens_per_s"),
    *("requests_per_s", "ttft_p95_ms", "e2e_mean_s", "input_tokens", "label", "status"),
)


class ColumnChoices:
    """The --column flags. One may be meant for another file, so a table need not have them all."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._chosen: dict[str, Meaning] = {}
        self._unmet: dict[str, str] = {}
        for flag in flags:
            figure, _, heading = flag.partition("=")
            if not (meaning := meaning_of(figure)) or not column_key(heading):
                hint = "" if meaning else did_you_mean(figure, _EXAMPLES)
                raise InputError(
                    f"--column: {flag!r:.80} is not FIGURE=HEADING.{hint} Write it like "
                    f"users=Clients, with a figure such as {', '.join(_EXAMPLES)}."
                )
            self._chosen[column_key(heading)] = meaning
            self._unmet[column_key(heading)] = heading

    def meanings(self, header: Sequence[str]) -> dict[int, Meaning]:
        keys = list(map(column_key, header))
        found = {index: self._chosen[key] for index, key in enumerate(keys) if key in self._chosen}
        taken = {meaning.figure for meaning in found.values()}
        for index, heading in enumerate(header):
            own = meaning_of(heading)
            if index not in found and own and own.figure not in taken:
                found[index] = own
            elif index in found and own and found[index].scale is None and own.figure[-3:] == "_ms":
                found[index] = Meaning(found[index].figure, own.scale)
        return found

    def assign(self, table: Table) -> dict[str, tuple[int, Meaning]]:
        """Return each figure's column. Two columns for one figure are an error, never a guess."""
        columns: dict[str, tuple[int, Meaning]] = {}
        for index, meaning in sorted(self.meanings(table.header).items()):
            self._unmet.pop(column_key(table.header[index]), None)
            first, _ = columns.setdefault(meaning.figure, (index, meaning))
            if table.texts(first) != table.texts(index):
                one, other = table.header[first], table.header[index]
                figure = meaning.figure.removesuffix("_ms")
                raise InputError(
                    f"{table.path}: both {one!r} and {other!r} could be {figure}. Rename one, or "
                    f"choose with --column {f'{figure}={one}'!r}."
                )
        if not columns.keys() & {"users", "rate"} and "requests_per_s" in columns:
            columns["rate"] = columns.pop("requests_per_s")
        return columns

    def check_all_met(self) -> None:
        if heading := next(iter(self._unmet.values()), None):
            raise InputError(f"--column: no imported file has a column {heading!r:.60}.")
