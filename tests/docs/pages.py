"""The README and the pages in docs/, parsed."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Block:
    """A block of code. An indented one has no kind."""

    place: str
    kind: str
    text: str


class Page:
    """A Markdown file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path.relative_to(ROOT))
        self.text = path.read_text()
        self.blocks: list[Block] = []
        # Each with its place.
        self.links: list[tuple[str, str]] = []
        self.anchors: set[str] = set()

        titles: Counter[str] = Counter()
        tokens = MarkdownIt().enable("table").parse(self.text)
        place = self.name
        for index, token in enumerate(tokens):
            if token.map:
                place = f"{self.name}:{token.map[0] + 1}"
            if token.type in ("fence", "code_block"):
                self.blocks.append(Block(place, token.info, token.content))
            parts = token.children or []
            for part in parts:
                if target := part.attrGet("href") or part.attrGet("src"):
                    self.links.append((place, str(target)))
            if index > 0 and tokens[index - 1].type == "heading_open":
                title = "".join(part.content for part in parts).lower()
                anchor = re.sub(r"[^\w -]", "", title).replace(" ", "-")
                self.anchors.add(f"{anchor}-{titles[anchor]}" if titles[anchor] else anchor)
                titles[anchor] += 1


def manual() -> list[Page]:
    """Every page."""
    return [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]
