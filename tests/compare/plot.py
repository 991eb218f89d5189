"""Latency and bandwidth against size, over TCP and shared memory, as one SVG."""

from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import contenders
import matplotlib  # type: ignore[import-not-found, unused-ignore]
from comparison import Results, in_turn
from matplotlib.figure import Figure  # type: ignore[import-not-found, unused-ignore]
from setting import Setting
from speed import RAILS, UNITS, Speed, Transport
from tables import RERAIL, size_text

SIZES = [8**power for power in range(1, 9)]
MEASURES = ["latency", "bandwidth"]
# There are many figures, so each gets fewer and shorter runs than in a table.
MOST_RUNS, SHARE_OF_TIME = 3, 0.2

# Okabe and Ito's, which the colour-blind can tell apart.
OUR_COLOUR, PEER_COLOURS = "#d55e00", ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7"]


def measure(setting: Setting, transport: Transport) -> Results:
    """Every contender at every size."""
    brief = replace(setting, seconds=setting.seconds * SHARE_OF_TIME)
    speeds = [Speed(measure, size) for measure in MEASURES for size in SIZES]
    everyone = contenders.rerail(brief, transport, speeds)
    everyone |= contenders.mpi_peers(brief, transport, speeds)
    everyone |= contenders.floors(brief, transport, speeds)
    return in_turn(f"plot, {transport}", everyone, min(setting.runs, MOST_RUNS))


def style(name: str, place: int, points: int) -> dict[str, Any]:
    """rerail stands out, and the floor is dashed, or a mark if it has only one size."""
    if name == RERAIL:
        return {"color": OUR_COLOUR, "linewidth": 2.4, "zorder": 3}
    if name.startswith("floor"):
        shape = {"linestyle": "--"} if points > 1 else {"linestyle": "", "marker": "x"}
        return {"color": "black", "linewidth": 1, **shape}
    return {"color": PEER_COLOURS[(place - 1) % len(PEER_COLOURS)], "linewidth": 1.1}


def draw_panel(axes: Any, measure: str, results: Results) -> None:  # noqa: ANN401
    """One measure on one transport. Bandwidth is linear, to show the differences at its top."""
    for place, (name, figures) in enumerate(results.items()):
        runs = {size: figures.get(Speed(measure, size).column) for size in SIZES}
        if points := {size: median(values) for size, values in runs.items() if values}:
            look = style(name, place, len(points))
            axes.plot(list(points), list(points.values()), label=name.replace("`", ""), **look)
    axes.set_xscale("log")
    axes.set_xticks(SIZES, [size_text(size) for size in SIZES])
    if measure == "latency":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.legend(frameon=False)
    else:
        axes.set_ylim(bottom=0)
    axes.set_ylabel(UNITS[measure])
    axes.minorticks_off()
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)


def run(setting: Setting, file: Path) -> None:
    """Measures and draws."""
    # Text stays text, which keeps the file small.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": RERAIL, "font.size": 8.5})
    figure = Figure(figsize=(10, 7), layout="constrained")
    for row, transport in zip(figure.subplots(len(RAILS), len(MEASURES)), RAILS, strict=True):
        results = measure(setting, transport)
        for axes, name in zip(row, MEASURES, strict=True):
            axes.set_title(f"{transport}: {name}", loc="left", fontweight="bold")
            draw_panel(axes, name, results)
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
