"""Markdown tables, with a row for each contender, a column for each figure, and the goals below."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from comparison import Results

RERAIL = "rerail"


@dataclass(frozen=True)
class Goal:
    """A bound on a figure, or on a ratio. Its side also tells whether less or more is better."""

    side: Literal["at most", "at least"]
    bound: float

    def is_met(self, value: float) -> bool:
        """The bound itself meets it."""
        return value <= self.bound if self.side == "at most" else value >= self.bound

    def judge(self, value: float) -> str:
        """The goal, and whether the value meets it."""
        return f"{self.side} {self.bound:g}: {'met' if self.is_met(value) else 'MISSED'}"

    def best_first(self, values: Iterable[float]) -> list[float]:
        """Sorts figures."""
        return sorted(values, reverse=self.side == "at least")


def number(value: float) -> str:
    """Three significant digits, or all of a whole part that has more. A count has no fraction."""
    if isinstance(value, int) or value == 0 or not math.isfinite(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def spread(values: Sequence[float]) -> str:
    """The median, and then the lowest and the highest."""
    middle = number(median(values))
    return f"{middle} ({number(min(values))}–{number(max(values))})" if values[1:] else middle


def size_text(size: int) -> str:
    """As in 64 KiB."""
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


class Table:
    """Starts with the contenders' rows. A figure that a contender lacks is left blank."""

    def __init__(self, title: str, columns: Iterable[str], results: Results) -> None:
        self.title, self.columns, self.results = title, list(columns), results
        self.rows: dict[str, dict[str, str]] = {}
        for name, figures in results.items():
            cells = {column: spread(values) for column, values in figures.items()}
            self.add(name if figures else f"{name}: FAILED", cells)

    def add(self, label: str, cells: Mapping[str, str]) -> None:
        """Adds a row."""
        self.rows[label] = dict(cells)

    def medians(self, column: str, names: Iterable[str]) -> dict[float, str]:
        """The contenders that have a figure, by its median."""
        runs = {name: self.results[name].get(column) for name in names}
        return {median(values): name for name, values in runs.items() if values}

    def add_ratios(
        self, goals: Mapping[str, Goal], peers: Collection[str], suffix: str = ""
    ) -> None:
        """Judges rerail's median over that of the best peer in each column, set in bold."""
        ratios, verdicts = {}, dict.fromkeys(goals, "not judged")
        for column, goal in goals.items():
            ours, theirs = self.results[RERAIL].get(column), self.medians(column, peers)
            if ours and theirs:
                best = goal.best_first(theirs)[0]
                ratio = median(ours) / best
                ratios[column], verdicts[column] = number(ratio), goal.judge(ratio)
                if len(theirs) > 1:
                    row = self.rows[theirs[best]]
                    row[column] = f"**{row[column]}**"
        self.add(f"ratio{suffix}", ratios)
        self.add(f"goal{suffix}", verdicts)

    def add_bounds(self, goals: Mapping[str, Goal]) -> None:
        """Judges rerail's worst run in each column."""
        verdicts = dict.fromkeys(goals, "not judged")
        for column, goal in goals.items():
            if ours := self.results[RERAIL].get(column):
                verdicts[column] = goal.judge(goal.best_first(ours)[-1])
        self.add("goal for each run", verdicts)

    def show(self, note: str = "") -> None:
        """Prints it with its columns aligned, so that it also reads well in a terminal."""
        rule = ["---", *("--:" for _ in self.columns)]
        rows = [[self.title, *self.columns], rule]
        for label, row in self.rows.items():
            rows.append([label, *(row.get(column, "") for column in self.columns)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for label, *cells in rows:
            padded = map(str.rjust, cells, widths[1:])
            print("|", " | ".join([label.ljust(widths[0]), *padded]), "|")
        print(f"\n{note}\n" if note else "", flush=True)
