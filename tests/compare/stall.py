#!/usr/bin/env python3
"""Cuts one of two rails under a stream of 50 MB/s, carried by rerail and by Linux MPTCP in turn.

One program feeds and drains both, between two network namespaces. The rail that carries more is
cut, and mended 2 s later. The stall is the longest gap between reads from the cut until the rail
is back. The rail is back when its device has received another 100 kB. Each figure is the median
of the runs, with the lowest and the highest. Needs a release build, root, iproute2 and nftables.
"""

import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import comparison
from comparison import ENVIRONMENT, HERE, MeasurementError, output_of
from pump import SHORTEST_GAP

CUTS = {
    "down": "link down",
    "drop": "dropped both ways",
    "drop-forth": "dropped one way",
    "reset": "TCP reset",
}
STALL_RATIO = 0.25
BACK_WITHIN = 2.0

ADDRESS, PORT = "10.71.0.2", "7000"
WARM_UP, OUTAGE, LONGEST_RETURN, PATIENCE = 0.5, 2.0, 4.0, 60.0
IN_USE = 100_000


class Network:
    """The two hosts of `network.sh`."""

    def __init__(self) -> None:
        self.name = f"rerail-stall-{os.getpid()}"

    def do(self, *action: str) -> None:
        """Creates, cuts, mends or removes."""
        output_of("bash", HERE.parent / "network.sh", self.name, *action)

    def on(self, host: str, *command: str | Path) -> list[str | Path]:
        """The command line that runs a command on host a or b."""
        return ["ip", "netns", "exec", f"{self.name}-{host}", *command]

    def sockets(self, state: str) -> str:
        """Host b's TCP sockets in a state."""
        return output_of(*self.on("b", "ss", "-Htn", "state", state))


class Pump:
    """A running `pump.py`."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[str]) -> None:
        self.process = process
        self.log = log

    def line(self) -> bytes:
        """The next line that it prints."""
        stdout = self.process.stdout
        assert stdout is not None
        if not select.select([stdout], [], [], PATIENCE)[0] or not (line := stdout.readline()):
            self.log.seek(0)
            raise MeasurementError(f"the stream did not start or end well:\n{self.log.read()}")
        return line

    def result(self) -> dict[str, Any]:
        """Lets it end."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        return dict(json.loads(self.line()))

    def received(self, rail: int) -> int:
        """The bytes that its host has received on a rail."""
        table = Path(f"/proc/{self.process.pid}/net/dev").read_text()
        return int(table.split(f"rail{rail}:")[1].split()[0])


@contextmanager
def pump(network: Network, host: str, *arguments: str) -> Iterator[Pump]:
    """Starts a pump, and in the end kills whatever is left of it and of its command."""
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            network.on(host, sys.executable, HERE / "pump.py", *arguments),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            env=ENVIRONMENT,
            process_group=0,
        ) as process,
    ):
        try:
            yield Pump(process, log)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Transport:
    """The arguments of the two pumps, and the commands that prepare hosts a and b."""

    feed: list[str]
    drain: list[str]
    setup: list[tuple[str, str]]


def transports(rerail: Path) -> dict[str, Transport]:
    """The contenders."""
    place, rails = f"{ADDRESS}:{PORT}", ["--rail", "tcp:10.71.0.0/16"]
    limits = "ip mptcp limits set subflow 2 add_addr_accepted 2"
    return {
        "rerail": Transport(
            feed=["pipe", str(rerail), "send", "--to", place, *rails, "-"],
            drain=["pipe", str(rerail), "recv", "--listen", place, *rails, "-"],
            setup=[],
        ),
        "MPTCP": Transport(
            feed=["mptcp", ADDRESS, PORT],
            drain=["mptcp", ADDRESS, PORT],
            setup=[("a", limits), ("b", limits), ("b", "ip mptcp endpoint add 10.71.1.2 signal")],
        ),
    }


def seconds_until(holds: Callable[[], bool], limit: float) -> float:
    """Infinite if it does not hold within the limit."""
    start = time.monotonic()
    while not holds():
        if time.monotonic() - start > limit:
            return math.inf
        time.sleep(0.005)
    return time.monotonic() - start


def require(what: str, holds: Callable[[], bool]) -> None:
    """Waits for something without which there is nothing to measure."""
    if seconds_until(holds, PATIENCE) == math.inf:
        raise MeasurementError(f"gave up waiting until {what}")


def start_stream(stack: ExitStack, network: Network, transport: Transport) -> tuple[Pump, Pump]:
    """Returns the feed and the drain once the stream runs, with a connection on each rail."""
    for host, command in transport.setup:
        output_of(*network.on(host, *command.split()))
    drain = stack.enter_context(pump(network, "b", "drain", *transport.drain))
    require("the receiver listens", lambda: f":{PORT} " in network.sockets("listening"))
    feed = stack.enter_context(pump(network, "a", "feed", *transport.feed))
    feed.line()
    drain.line()
    require("the second rail connects", lambda: "10.71.1.1:" in network.sockets("established"))
    return feed, drain


def measure(transport: Transport, how: str) -> tuple[float, float]:
    """One outage on a new network. Returns the stall and the time to be back, in seconds."""
    with ExitStack() as stack:
        network = Network()
        stack.callback(network.do, "remove")
        network.do("create")
        feed, drain = start_stream(stack, network, transport)

        before = [drain.received(rail) for rail in (0, 1)]
        time.sleep(WARM_UP)
        rail = max((0, 1), key=lambda rail: drain.received(rail) - before[rail])
        cut_at = time.monotonic()
        network.do("cut", str(rail), how)
        time.sleep(OUTAGE)
        mend_at = time.monotonic()
        network.do("mend", str(rail))
        mark, mending = drain.received(rail) + IN_USE, time.monotonic() - mend_at
        back = mending + seconds_until(lambda: drain.received(rail) >= mark, LONGEST_RETURN)
        over_at = time.monotonic()

        fed, drained = feed.result(), drain.result()
    if fed["stream"] != drained["stream"]:
        raise MeasurementError("the stream did not arrive intact")
    gaps = (end - start for start, end in drained["gaps"] if end > cut_at and start < over_at)
    return max(gaps, default=SHORTEST_GAP), back


def main() -> None:
    """Measures and prints."""
    options = comparison.parser(__doc__, runs=5).parse_args()
    if not options.rerail.is_file():
        raise MeasurementError(f"{options.rerail} is missing: run `cargo build --release`")
    contenders = transports(options.rerail)
    stalls: dict[tuple[str, str], list[float]] = defaultdict(list)
    returns: dict[tuple[str, str], list[float]] = defaultdict(list)
    for run in range(options.runs):
        for how, label in CUTS.items():
            for name, transport in contenders.items():
                print(f"run {run + 1} of {options.runs}: {label}, {name}", file=sys.stderr)
                stall, back = measure(transport, how)
                stalls[name, how].append(stall * 1e3)
                returns[name, how].append(back)

    stall_rows = [["longest stall, ms", *contenders, "ratio", "target", ""]]
    return_rows = [["back in use, s", *contenders, "target", ""]]
    for how, label in CUTS.items():
        ratio = statistics.median(stalls["rerail", how]) / statistics.median(stalls["MPTCP", how])
        figures = [comparison.spread(stalls[name, how], 1) for name in contenders]
        met = comparison.verdict(ratio <= STALL_RATIO)
        stall_rows.append([label, *figures, f"{ratio:.2f}", f"at most {STALL_RATIO}", met])
        figures = [comparison.spread(returns[name, how], 2) for name in contenders]
        met = comparison.verdict(max(returns["rerail", how]) <= BACK_WITHIN)
        return_rows.append([label, *figures, f"each at most {BACK_WITHIN:g}", met])
    comparison.print_table(stall_rows)
    print(f"A stream that never stalls shows {SHORTEST_GAP * 1e3:g} ms, or the host's jitter.\n")
    comparison.print_table(return_rows)
    print(f"inf: not back within {LONGEST_RETURN:g} s")


if __name__ == "__main__":
    comparison.run(main)
