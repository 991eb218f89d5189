#!/usr/bin/env python3
"""Runs `rerail bench` and perftest in turn, between two RDMA ports of this host, and compares them.

Each figure is the median of the runs, with the lowest and the highest. Both ends are pinned to the
same two cores. Needs a release build with the feature `verbs`, and perftest.
"""

import math
import re
import statistics

import comparison
import speed
from comparison import Figures
from processes import MeasurementError, serve_and_call, two_processors
from speed import BANDWIDTHS, LATENCY, Speed
from tables import RERAIL, Table

RATIOS = {LATENCY: 1.2} | dict.fromkeys(BANDWIDTHS[:2], 0.9)

# perftest's own port, on which its two ends meet.
PORT = 18515


# `rerail bench` times rounds together in batches of at least this many microseconds.
BATCH = 10_000

# perftest finds its clock's rate by a fit, and takes 0 for it if a busy host spoils the fit. It
# then prints infinite latencies or no bandwidth, and succeeds. Such a run is repeated.
TRIES = 3

PERFTEST, TYPICAL = "perftest", "perftest's own median"


def median_batch(latencies: list[float]) -> float:
    """What `rerail bench` would make of these halves of round trips. It includes the slow ones."""
    means, total, count = [], 0.0, 0
    for latency in latencies:
        total, count = total + latency, count + 1
        if 2 * total >= BATCH:
            means.append(total / count)
            total, count = 0.0, 0
    return statistics.median(means or latencies)


def figures_in(printed: str, it: Speed) -> list[float]:
    """The figures in perftest's output. There are none if it had no clock."""
    if it.measure == "latency":
        figures = list(map(float, re.findall(r"^\d+, (\S+)$", printed, re.MULTILINE)))
    else:
        rows = [row for row in map(str.split, printed.splitlines()) if row[:1] == [str(it.size)]]
        figures = [float(row[3]) * 2**20 / 1e9 for row in rows]
    return figures if all(0 < figure < math.inf for figure in figures) else []


def perftest(ports: list[str], it: Speed, count: int) -> list[float]:
    """Each latency of `ib_send_lat` in order, or the mean bandwidth of `ib_write_bw`."""
    is_latency = it.measure == "latency"
    program = "ib_send_lat" if is_latency else "ib_write_bw"
    options = ["--CPU-freq", f"--size={it.size}", f"--iters={count}"]
    options.append("--report-unsorted" if is_latency else "--tx-depth=64")

    def end(place: int) -> list[str]:
        device, _, port = ports[place].partition(":")
        pinned = ["taskset", "-c", two_processors()[place]]
        return [*pinned, program, "-d", device, "-i", port or "1", *options]

    for _ in range(TRIES):
        printed = serve_and_call(end(1), PORT, [*end(0), "127.0.0.1"])[1]
        if figures := figures_in(printed, it):
            return figures
    raise MeasurementError(f"{program} gave no figure in {TRIES} tries: {printed[-1000:]}")


def main() -> None:
    """Measures and prints."""
    parser = comparison.parser(__doc__, seconds=1)
    parser.add_argument(
        "ports", nargs=2, metavar="DEVICE[:PORT]", help="the two ends, which may be the same"
    )
    options = parser.parse_args()
    rails = ["--rail", f"verbs:{options.ports[0]}", "--far-rail", f"verbs:{options.ports[1]}"]
    latest: dict[str, float] = {}
    samples: dict[Speed, list[float]] = {}

    def ours() -> Figures:
        latest.update(speed.bench([options.rerail, "bench", *rails], [*RATIOS], options.seconds))
        return latest

    def theirs() -> Figures:
        """perftest runs for a count rather than a time, which rerail's figures give."""
        if not latest:
            raise MeasurementError("it needs rerail's figures first")
        counts = {it: speed.count_for(it, latest[it.column], options.seconds) for it in RATIOS}
        samples.update({it: perftest(options.ports, it, count) for it, count in counts.items()})
        figures = {it.column: samples[it][0] for it in RATIOS}
        return figures | {LATENCY.column: median_batch(samples[LATENCY])}

    def typical() -> Figures:
        if not samples:
            raise MeasurementError("it needs perftest's figures first")
        return {LATENCY.column: statistics.median(samples[LATENCY])}

    contenders = {RERAIL: ours, PERFTEST: theirs, TYPICAL: typical}
    table = Table(
        "verbs", speed.columns(RATIOS), comparison.in_turn("verbs", contenders, options.runs)
    )
    table.add_ratios(speed.goals(RATIOS), [PERFTEST])
    table.show()


if __name__ == "__main__":
    comparison.run(main)
