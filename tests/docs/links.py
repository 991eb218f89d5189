"""Links, and the names of files that pages and sources mention."""

import re
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT, Page

FOLDERS = ("core", "drivers", "harness", "bindings", "tests", "fuzz")


def check_links(pages: list[Page]) -> Iterator[str]:
    """Each link has its target, and each page and scenario has a link."""
    linked: set[Path] = set()
    for page in pages:
        for place, target in page.links:
            if re.match(r"https?://", target):
                continue
            name, _, anchor = target.partition("#")
            path = (page.path.parent / name).resolve() if name else page.path
            linked.add(path)
            if not path.exists():
                yield f"{place}: {target}: there is no such file"
            elif anchor and anchor not in Page(path).anchors:
                yield f"{place}: {target}: there is no such heading"
    for path in [*ROOT.glob("docs/*"), *ROOT.glob("harness/scenarios/*")]:
        if path not in linked:
            yield f"{path.relative_to(ROOT)}: no page links to it"


def check_mentions(pages: list[Page]) -> Iterator[str]:
    """The files that pages name exist, as do the pages that sources name."""
    in_page = rf"`((?:{'|'.join(FOLDERS)})/[\w/.-]*)(?:\{{(.*?)\}}([\w/.-]*))?[` ]"
    for page in pages:
        for start, choices, end in re.findall(in_page, page.text):
            for name in (start + choice + end for choice in choices.split(",")):
                # The fuzzer makes that one.
                if name != "fuzz/artifacts" and not (ROOT / name).exists():
                    yield f"{page.name}: {name}: there is no such file"
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if (
                path.suffix in (".rs", ".py", ".sh", ".c")
                and "target" not in path.parts[len(ROOT.parts) :]
            ):
                for name in re.findall(r"docs/[\w-]+\.md", path.read_text()):
                    if not (ROOT / name).exists():
                        yield f"{path.relative_to(ROOT)}: {name}: there is no such page"
