"""The README and docs/, as prose and blocks of code."""

import functools
import re
from typing import NamedTuple

from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (?P<title>[^\n]*)", re.MULTILINE)


def anchor(title):
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def prose(page):
    return FENCED.sub("", page.read_text())


class Block(NamedTuple):
    code: str
    #: The `text` block that follows it at once, or nothing.
    shown: str


@functools.cache
def blocks():
    """All but `text` blocks, as PAGE#HEADING. Each further one under a heading gets a + more."""
    found = {}
    for page in PAGES:
        text = page.read_text()
        for block in FENCED.finditer(text):
            title = HEADING.findall(FENCED.sub("", text[: block.start()]))[-1]
            name = f"{page.relative_to(ROOT)}#{anchor(title)}"
            while name in found:
                name += "+"
            if block["language"] != "text":
                after = FENCED.match(text, block.end() + len("\n\n"))
                found[name] = Block(block["code"], after["code"] if after else "")
    return found
