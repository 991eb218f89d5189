#!/usr/bin/env python3
"""Replays a trace and one ten times as long, and prints the processor time and memory of each.

    tests/traces/scaling.py RERAIL

It fails only if the longer one takes more memory. The traces are of `rerail bench rate`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SHORT = 2 << 20
RUNS = 3
# Peak memory differs by a few pages from run to run. The longer trace has 18 MiB more.
SLACK_KIB = 1024


def record(rerail: str, folder: Path, size: int) -> bytes:
    """The first `size` bytes of the trace of a stream of small messages."""
    environment = {**os.environ, "RERAIL_TRACE": str(folder), "RERAIL_RAILS": "tcp:127.0.0.1"}
    for seconds in (2, 8, 32, 128):
        command = [rerail, "bench", "rate", "--seconds", str(seconds)]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        longest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
        if longest.stat().st_size >= size:
            with longest.open("rb") as trace:
                return trace.read(size)
    sys.exit("the benchmark left no trace that is long enough")


def replay(rerail: str, trace: Path) -> tuple[int, float, int]:
    """Its steps, processor seconds and peak KiB."""
    command = ["/usr/bin/time", "-f", "%U %S %M", rerail, "replay", "--json", str(trace)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    user, system, memory = done.stderr.split()
    return json.loads(done.stdout)["steps"], float(user) + float(system), int(memory)


def main(rerail: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        whole = record(rerail, Path(name) / "recorded", 10 * SHORT)
        traces = [Path(name) / "short", Path(name) / "long"]
        traces[0].write_bytes(whole[:SHORT])
        traces[1].write_bytes(whole)
        runs = [[replay(rerail, trace) for trace in traces] for _ in range(RUNS)]
    short, long = (
        [statistics.median(run[trace][figure] for run in runs) for figure in range(3)]
        for trace in range(2)
    )
    print(f"{'':6}{'steps':>12}{'seconds':>10}{'peak KiB':>10}")
    for label, (steps, seconds, memory) in (("short", short), ("long", long)):
        print(f"{label:6}{steps:12.0f}{seconds:10.2f}{memory:10.0f}")
    ratios = [b / max(a, 0.01) for a, b in zip(short, long, strict=True)]
    print(f"{'ratio':6}{ratios[0]:12.1f}{ratios[1]:10.1f}{ratios[2]:10.2f}")
    if long[2] > short[2] + SLACK_KIB:
        sys.exit("the longer trace takes more memory")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
