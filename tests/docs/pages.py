"""The README and the pages under docs/, parsed."""

import itertools
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES)


class Block(NamedTuple):
    language: str
    text: str


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def inline(page, kind):
    """The tokens of one kind in the prose and tables."""
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def blocks(page, language=None):
    found = (
        Block(token.info, token.content) for token in tokens(page) if token.type in ("fence", "code_block")
    )
    return [block for block in found if language in (None, block.language)]


def commands(script):
    """The words of each command of a shell block. Quotes and backslashes may run over several lines."""
    held = ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        held += line
        try:
            words, held = shlex.split(held, comments=True), ""
        except ValueError:
            continue
        if words:
            yield words
    assert not held, f"A quote is not closed: {held}"


def anchors(page):
    """As GitHub makes them from headings."""
    found, names = tokens(page), []
    for opening, heading in itertools.pairwise(found):
        if opening.type == "heading_open":
            name = re.sub(r"[^\w -]", "", "".join(part.content for part in heading.children).lower())
            names.append(name.replace(" ", "-"))
    return {name + (f"-{n}" if (n := names[:at].count(name)) else "") for at, name in enumerate(names)}
