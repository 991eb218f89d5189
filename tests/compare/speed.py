#!/usr/bin/env python3
"""Runs `rerail bench` and Open MPI's ob1 in turn, over TCP on loopback, and compares them.

Both use the same method, pinned to the same two cores. Each figure is the median of the runs,
with the lowest and the highest. Needs a release build, mpicc and mpirun.
"""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import comparison
from comparison import HERE, MeasurementError, output_of


@dataclass(frozen=True)
class Target:
    """A figure, and the bound on rerail's divided by the peer's."""

    label: str
    measure: str
    size: int
    ratio: float

    def is_met(self, ratio: float) -> bool:
        """Lower is better only for latency."""
        return ratio <= self.ratio if self.measure == "latency" else ratio >= self.ratio

    def __str__(self) -> str:
        return f"at {'most' if self.measure == 'latency' else 'least'} {self.ratio:g}"


TARGETS = [
    Target("8 B latency, µs", "latency", 8, 1.15),
    Target("4 KiB latency, µs", "latency", 4 << 10, 1.15),
    Target("8 B rate, M/s", "rate", 8, 5),
    Target("64 KiB bandwidth, GB/s", "bandwidth", 64 << 10, 0.85),
    Target("1 MiB bandwidth, GB/s", "bandwidth", 1 << 20, 0.85),
    Target("16 MiB bandwidth, GB/s", "bandwidth", 16 << 20, 0.85),
]

MPIRUN = "mpirun --allow-run-as-root -np 2 --bind-to core --mca oob_tcp_if_include lo"
OB1_OVER_TCP = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo"


def contenders(rerail: Path, seconds: str, folder: Path) -> dict[str, list[str | Path]]:
    """The command of each. All print their figures in one form."""
    program = folder / "mpi_bench"
    output_of("mpicc", "-O2", "-Wall", "-Wextra", "-o", program, HERE / "mpi_bench.c")
    figures = [f"{target.measure}:{target.size}" for target in TARGETS]
    measures = dict.fromkeys(target.measure for target in TARGETS)
    return {
        "rerail": [rerail, "bench", *measures, "--json", "--seconds", seconds],
        "ob1": [*MPIRUN.split(), *OB1_OVER_TCP.split(), program, seconds, *figures],
    }


def measure(name: str, command: list[str | Path]) -> dict[Target, float]:
    """One run of one contender."""
    printed = output_of(*command)
    try:
        figures = {(it["measure"], it["size"]): it for it in json.loads(printed)["figures"]}
        return {target: figures[target.measure, target.size]["median"] for target in TARGETS}
    except (ValueError, KeyError) as error:
        raise MeasurementError(f"{name} did not print every figure: {printed}") from error


def main() -> None:
    """Measures and prints."""
    parser = comparison.parser(__doc__, runs=5)
    parser.add_argument("--seconds", default="1", help="time for each figure in a run (default: 1)")
    options = parser.parse_args()

    results: dict[tuple[str, Target], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        commands = contenders(options.rerail, options.seconds, Path(folder))
        for run in range(options.runs):
            for name, command in commands.items():
                print(f"run {run + 1} of {options.runs}: {name}", file=sys.stderr)
                for target, figure in measure(name, command).items():
                    results[name, target].append(figure)

    rows = [["measure", *commands, "ratio", "target", ""]]
    for target in TARGETS:
        ours, theirs = (statistics.median(results[name, target]) for name in ("rerail", "ob1"))
        figures = [comparison.spread(results[name, target], 3) for name in commands]
        met = comparison.verdict(target.is_met(ours / theirs))
        rows.append([target.label, *figures, f"{ours / theirs:.2f}", str(target), met])
    print(f"ob1 is from {output_of('mpirun', '--version').splitlines()[0]}")
    comparison.print_table(rows)


if __name__ == "__main__":
    comparison.run(main)
