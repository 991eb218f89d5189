"""The flags and variables in docs/commands.md, against those that exist."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT

PAGE = "docs/commands.md"
COMPARISONS = "Beside other transports"


def flags_in(text: str) -> set[str]:
    """The long flags that a text names, outside the commands of cargo."""
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", re.sub(r"cargo .*", "", text)))


def help_of(*command: str | Path) -> str:
    """What a command says of itself."""
    return subprocess.check_output([*command, "--help"], text=True)


def flags_of(*command: str | Path) -> set[str]:
    """The flags that a command lists, and not those that it mentions."""
    return set(re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", help_of(*command), re.MULTILINE))


def check_flags(rerail: Path) -> Iterator[str]:
    """A command's flags are in its section, or before the first if commands share them."""
    shared, *rest = re.split(r"^##+ (.*)", (ROOT / PAGE).read_text(), flags=re.MULTILINE)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    names = set(re.findall(r"^  ([a-z]+) ", help_of(rerail), re.MULTILINE)) - {"help"}
    real = {name: flags_of(rerail, name) for name in names}

    # For each heading, the flags that exist.
    exist = {COMPARISONS: flags_of(sys.executable, "-B", ROOT / "tests/compare/run.py")}
    for title in sections:
        for name in re.findall(r"`(\w+)`", title):
            exist.setdefault(title, set()).update(real.get(name, ()))
            names.discard(name)
    for name in sorted(names):
        yield f"{PAGE}: rerail {name} has no section"
    for title, flags in exist.items():
        shown = flags_in(sections[title])
        for flag in sorted(flags - shown - flags_in(shared)):
            yield f"{PAGE}: {title}: {flag} is left out"
        for flag in sorted(shown - flags):
            yield f"{PAGE}: {title}: there is no {flag}"
    others = shared + "".join(text for title, text in sections.items() if title not in exist)
    for flag in sorted(flags_in(others).difference(flags_of(rerail), *real.values())):
        yield f"{PAGE}: no command has {flag}"


def check_variables(texts: dict[str, str]) -> Iterator[str]:
    """The page has each variable that the crates read, and no page has another."""
    sources = "".join(path.read_text() for path in ROOT.glob("*/src/**/*.rs"))
    real = set(re.findall(r'"(RERAIL_[A-Z_]+)"', sources))
    shown = {name: set(re.findall(r"RERAIL_[A-Z_]+", text)) for name, text in texts.items()}
    for variable in sorted(real - shown[PAGE]):
        yield f"{PAGE}: {variable} is left out"
    for name, variables in shown.items():
        for variable in sorted(variables - real):
            yield f"{name}: nothing reads {variable}"
