"""The benchmarks' tables, in Markdown, and their places in the docs."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "docs/benchmarks.md", ROOT / "README.md")


@dataclass(frozen=True)
class Figure:
    text: str
    missed: bool = False

    def __str__(self):
        return f"**{self.text}**" if self.missed else self.text


def number(value):
    """Return two or three significant digits, and no more than three decimals."""
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 3}f}"


def figure(value, unit, below=None, least=None):
    met = (below is None or value < below) and (least is None or value >= least)
    space = "" if unit in ("", "%") else " "
    return Figure(f"{number(value)}{space}{unit}", missed=not met)


@dataclass(frozen=True)
class Table:
    name: str  # of its place in a page
    rows: list  # the first holds the headings

    @property
    def misses(self):
        return sum(isinstance(cell, Figure) and cell.missed for row in self.rows for cell in row)

    def __str__(self):
        headings, *rows = (f"| {' | '.join(map(str, row))} |" for row in self.rows)
        return "\n".join([headings, "|" + "---|" * len(self.rows[0]), *rows])

    def write(self):
        """Put it between `<!-- bench: NAME -->` and `<!-- end -->`, in whichever page has them."""
        place = re.compile(rf"(<!-- bench: {self.name} -->\n).*?(<!-- end -->)", re.DOTALL)
        (page,) = (page for page in PAGES if place.search(page.read_text()))
        page.write_text(place.sub(lambda old: f"{old[1]}{self}\n{old[2]}", page.read_text()))
