"""Two rails of which the first is slow or loses packets, beside the good one alone."""

from functools import partial

import speed
from comparison import Contender, in_turn
from hosts import ADDRESSES, RAILS, bench, network, two_hosts
from setting import Setting
from speed import LATENCY, Speed
from tables import RERAIL, Table

FAULTS: dict[str, tuple[str | int, ...]] = {
    "first rail at 1 Mbit/s": ("slow", 0, "1mbit"),
    "first rail at 100 Mbit/s": ("slow", 0, "100mbit"),
    "first rail loses 2%": ("lose", 0, 2),
}
BANDWIDTH = Speed("bandwidth", 1 << 20)
SPEEDS = [LATENCY, BANDWIDTH]
GOALS = speed.goals({LATENCY: 1.2, BANDWIDTH: 0.95})
ALONE = "the good rail alone"


def run(setting: Setting) -> None:
    """Measures and prints."""
    contenders: dict[str, Contender] = {
        RERAIL: partial(bench, setting, SPEEDS, RAILS, ADDRESSES[1]),
        ALONE: partial(bench, setting, SPEEDS, RAILS[1:], ADDRESSES[1]),
    }
    for title, fault in FAULTS.items():
        with two_hosts():
            network("congestion", "reno")
            network(*fault)
            results = in_turn(title, contenders, setting.runs)
        table = Table(title, GOALS, results)
        table.add_ratios(GOALS, [ALONE])
        table.show()
