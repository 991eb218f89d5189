"""Latency, rate and bandwidth over loopback TCP, beside the MPI stacks and plain sockets."""

import contenders
import speed
from comparison import in_turn
from setting import Setting
from speed import BANDWIDTHS, LATENCY, PAGE_LATENCY, RATE, USUAL
from tables import Table

GOALS = speed.goals(dict.fromkeys(BANDWIDTHS, 1.0) | {RATE: 25})
FLOOR_GOALS = speed.goals({LATENCY: 1.05, PAGE_LATENCY: 1.05})


def run(setting: Setting) -> None:
    """Measures and prints."""
    ours = contenders.rerail(setting, "TCP", USUAL)
    peers = contenders.mpi_peers(setting, "TCP", USUAL)
    floors = contenders.floors(setting, "TCP", USUAL)
    table = Table("TCP", speed.columns(USUAL), in_turn("tcp", ours | peers | floors, setting.runs))
    table.add_ratios(GOALS, peers)
    table.add_ratios(FLOOR_GOALS, floors, ", to the floor")
    table.show()
