"""Goodput on two shaped rails, equal and 10:1, beside plain TCP on both at once.

The shaper counts the Ethernet, IP and TCP headers, which no transport can use. So the sum of the
rails is what a plain connection on each carries, and rerail's own headers count against it.
"""

import sys
from functools import partial

import speed
from comparison import HERE, Contender, Figures, in_turn
from hosts import ADDRESSES, PORT, bench, on, two_hosts
from processes import serve_and_call
from setting import Setting
from speed import Speed
from tables import RERAIL, Goal, Table

# In Mbit/s. Two cores fill them with time to spare.
SHAPES = [(2000, 2000), (2000, 200)]
SPEEDS = [Speed("bandwidth", 1 << 20), Speed("bandwidth", 16 << 20)]
GOALS = dict.fromkeys(speed.columns(SPEEDS), Goal("at least", 0.95))
PLAIN = "plain TCP on both"
# The payload of a full frame, over its length.
PAYLOAD_SHARE = 1448 / 1514


def plain() -> Figures:
    """A stream has no messages, so its one figure stands in every column."""
    flood = [sys.executable, str(HERE / "flood.py")]
    sink = on("b", *flood, "sink", str(PORT), str(len(ADDRESSES)))
    printed, _ = serve_and_call(sink, PORT, on("a", *flood, "source", str(PORT), *ADDRESSES))
    return dict.fromkeys(GOALS, float(printed) / 1e9)


def run(setting: Setting) -> None:
    """Measures and prints."""
    contenders: dict[str, Contender] = {RERAIL: partial(bench, setting, SPEEDS), PLAIN: plain}
    for shape in SHAPES:
        title = f"rails of {shape[0]:,} and {shape[1]:,} Mbit/s"
        with two_hosts(*shape):
            results = in_turn(title, contenders, setting.runs)
        limit = sum(shape) / 8e3 * PAYLOAD_SHARE
        results["their rates, less headers"] = {column: [limit] for column in GOALS}
        table = Table(title, GOALS, results)
        table.add_ratios(GOALS, [PLAIN])
        table.show()
