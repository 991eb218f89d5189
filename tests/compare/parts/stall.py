"""The stall of a 50 MB/s stream when one of two rails is cut, beside Linux MPTCP's.

One program feeds and drains both, between two network namespaces. The rail that carries more is
cut, and mended 2 s later. The stall is the longest gap between reads from the cut until the rail
is back. The rail is back when its device has received another 100 kB.
"""

import json
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from comparison import HERE, Figures, in_turn
from hosts import ADDRESSES, PLACE, PORT, RAIL_OPTIONS, network, on, two_hosts
from processes import MeasurementError, Process, output_of, require, seconds_until
from pump import SHORTEST_GAP
from setting import Setting
from tables import RERAIL, Goal, Table

CUTS = {
    "down": "link down",
    "drop": "dropped both ways",
    "drop-forth": "dropped one way",
    "reset": "TCP reset",
}
STALL_GOALS = {f"{cut}, ms": Goal("at most", round(1 / 30, 4)) for cut in CUTS.values()}
RETURN_GOALS = {f"{cut}, s": Goal("at most", 2) for cut in CUTS.values()}

WARM_UP, OUTAGE, LONGEST_RETURN = 0.5, 2.0, 4.0
IN_USE = 100_000


@dataclass(frozen=True)
class Transport:
    """The arguments of the two pumps, and the commands that prepare hosts a and b."""

    feed: list[str]
    drain: list[str]
    setup: list[tuple[str, str]]


def transports(rerail: Path) -> dict[str, Transport]:
    """The contenders."""
    limits = "ip mptcp limits set subflow 2 add_addr_accepted 2"
    announce = f"ip mptcp endpoint add {ADDRESSES[1]} signal"
    return {
        RERAIL: Transport(
            feed=["pipe", str(rerail), "send", "--to", PLACE, *RAIL_OPTIONS, "--no-key", "-"],
            drain=["pipe", str(rerail), "recv", "--listen", PLACE, *RAIL_OPTIONS, "--no-key", "-"],
            setup=[],
        ),
        "MPTCP": Transport(
            feed=["mptcp", ADDRESSES[0], str(PORT)],
            drain=["mptcp", ADDRESSES[0], str(PORT)],
            setup=[("a", limits), ("b", limits), ("b", announce)],
        ),
    }


def received(pump: Process, rail: int) -> int:
    """The bytes that a pump's host has received on a rail."""
    table = Path(f"/proc/{pump.child.pid}/net/dev").read_text()
    return int(table.split(f"rail{rail}:")[1].split()[0])


def start_stream(stack: ExitStack, transport: Transport) -> tuple[Process, Process]:
    """Returns the feed and the drain once the stream runs, with a connection on each rail."""

    def pump(host: str, *arguments: str) -> Process:
        command = on(host, sys.executable, HERE / "pump.py", *arguments)
        return stack.enter_context(Process(*command))

    for host, command in transport.setup:
        output_of(*on(host, *command.split()))
    drain = pump("b", "drain", *transport.drain)
    drain.await_listener(PORT)
    feed = pump("a", "feed", *transport.feed)
    feed.await_line()
    drain.await_line()
    sockets = on("b", "ss", "-Htn", "state", "established")
    require("the second rail connects", lambda: ADDRESSES[1] in output_of(*sockets))
    return feed, drain


def one_outage(transport: Transport, how: str) -> tuple[float, float]:
    """On a new network. Returns the stall and the time to be back, in seconds."""
    with two_hosts(), ExitStack() as stack:
        feed, drain = start_stream(stack, transport)

        before = [received(drain, rail) for rail in (0, 1)]
        time.sleep(WARM_UP)
        rail = max((0, 1), key=lambda rail: received(drain, rail) - before[rail])
        cut_at = time.monotonic()
        network("cut", rail, how)
        time.sleep(OUTAGE)
        mend_at = time.monotonic()
        network("mend", rail)
        mark, mending = received(drain, rail) + IN_USE, time.monotonic() - mend_at
        back = mending + seconds_until(lambda: received(drain, rail) >= mark, LONGEST_RETURN)
        over_at = time.monotonic()

        fed, drained = json.loads(feed.finish()), json.loads(drain.finish())
    if fed["stream"] != drained["stream"]:
        raise MeasurementError("the stream did not arrive intact")
    gaps = (end - start for start, end in drained["gaps"] if end > cut_at and start < over_at)
    return max(gaps, default=SHORTEST_GAP), back


def measure(transport: Transport) -> Figures:
    """Each kind of cut, once."""
    figures: dict[str, float] = {}
    for how, stall_column, return_column in zip(CUTS, STALL_GOALS, RETURN_GOALS, strict=True):
        stall, back = one_outage(transport, how)
        figures |= {stall_column: stall * 1e3, return_column: back}
    return figures


def run(setting: Setting) -> None:
    """Measures and prints."""
    contenders = {name: partial(measure, it) for name, it in transports(setting.rerail).items()}
    results = in_turn("stall", contenders, setting.runs)
    stalls = Table("longest stall", STALL_GOALS, results)
    stalls.add_ratios(STALL_GOALS, ["MPTCP"])
    stalls.show(
        f"A stream that never stalls shows {SHORTEST_GAP * 1e3:g} ms, or the host's jitter."
    )
    returns = Table("back in use after", RETURN_GOALS, results)
    returns.add_bounds(RETURN_GOALS)
    returns.show(f"inf: not back within {LONGEST_RETURN:g} s.")
