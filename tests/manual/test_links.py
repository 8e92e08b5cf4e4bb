"""Every relative link in the project's pages leads to a file, and to a heading in it."""

import re

import pytest

from tests.conftest import ROOT
from tests.manual.pages import FENCE

PAGES = sorted([ROOT / "README.md", ROOT / "tests/stored/README.md", *(ROOT / "docs").glob("*.md")])


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def links(path):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path)))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_and_anchors_resolve(path):
    broken = []
    for name, anchor in links(path):
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}".rstrip("#"))
    assert not broken


def test_another_page_links_to_each_page_of_the_manual():
    linked = {(path.parent / name).resolve() for path in PAGES for name, _ in links(path) if name}
    assert [
        path.name for path in (ROOT / "docs").glob("*.md") if path.resolve() not in linked
    ] == []
