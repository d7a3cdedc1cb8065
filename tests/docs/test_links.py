import re

import pytest
from processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Yield the file and the heading of each link that stays in the project."""
    for path, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, heading


def headings(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{heading}"
        for page in PAGES
        for target, heading in links(page)
        if not target.exists() or (heading and heading not in headings(target))
    ]
    assert broken == []


@pytest.mark.parametrize("folder", ["docs", "docs/how-to"])
def test_an_index_names_every_page(folder):
    readme = ROOT / folder / "README.md"
    named = {readme, *(target for target, _ in links(readme))}
    assert set((ROOT / folder).glob("*.md")) - named == set()
