"""Latency, message rate and bandwidth: the figures, and how `rerail bench` takes them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from comparison import Contender, Figures
from processes import Command, output_of
from tables import Goal, size_text

UNITS = {"latency": "µs", "rate": "M/s", "bandwidth": "GB/s", "rewritten": "GB/s"}


@dataclass(frozen=True)
class Speed:
    """One measure at one size."""

    measure: str
    size: int

    @property
    def column(self) -> str:
        """Its heading."""
        name = "" if self.measure == "bandwidth" else f" {self.measure}"
        return f"{size_text(self.size)}{name}, {UNITS[self.measure]}"


LATENCY, PAGE_LATENCY = Speed("latency", 8), Speed("latency", 4 << 10)
RATE = Speed("rate", 8)
BANDWIDTHS = [Speed("bandwidth", size) for size in (64 << 10, 1 << 20, 16 << 20)]
REWRITTEN = [Speed("rewritten", it.size) for it in BANDWIDTHS]
USUAL = [LATENCY, PAGE_LATENCY, RATE, *BANDWIDTHS]

Transport = Literal["TCP", "shared memory"]
RAILS: dict[Transport, str] = {"TCP": "tcp:127.0.0.1", "shared memory": "shm"}


def columns(speeds: Iterable[Speed]) -> list[str]:
    """Their headings."""
    return [speed.column for speed in speeds]


def goals(ratios: Mapping[Speed, float]) -> dict[str, Goal]:
    """Bounds on rerail's figure over a peer's. Less is better only for latency."""
    return {
        speed.column: Goal("at most" if speed.measure == "latency" else "at least", ratio)
        for speed, ratio in ratios.items()
    }


def figures_in(report: str) -> dict[str, float]:
    """Reads what `rerail bench --json` and method.h print."""
    figures = json.loads(report)["figures"]
    return {Speed(it["measure"], it["size"]).column: float(it["median"]) for it in figures}


def bench(
    command: Command,
    speeds: Sequence[Speed],
    seconds: float,
    run: Callable[..., str] = output_of,
) -> Figures:
    """Runs a `rerail bench` once for each measure, as its sizes apply to all that it takes."""
    figures: dict[str, float] = {}
    for measure in dict.fromkeys(speed.measure for speed in speeds):
        sizes = [f"--size={speed.size}" for speed in speeds if speed.measure == measure]
        figures |= figures_in(run(*command, measure, *sizes, f"--seconds={seconds}", "--json"))
    return figures


def method(command: Command, speeds: Iterable[Speed], seconds: float) -> Contender:
    """A program that is built on method.h."""
    arguments = [str(seconds), *(f"{speed.measure}:{speed.size}" for speed in speeds)]
    return lambda: figures_in(output_of(*command, *arguments))


def count_for(speed: Speed, figure: float, seconds: float) -> int:
    """How many messages or round trips take about so long, given a figure for them."""
    each = {
        "latency": 2e-6 * figure,
        "rate": 1e-6 / figure,
        "bandwidth": speed.size / (figure * 1e9),
    }
    return max(64, round(seconds / each[speed.measure]))
