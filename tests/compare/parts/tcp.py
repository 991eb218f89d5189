"""Latency, rate and bandwidth over loopback TCP, beside the MPI stacks and plain sockets."""

import contenders
import speed
from comparison import in_turn
from setting import Setting
from speed import RATE, USUAL
from tables import Table

GOALS = speed.goals(dict.fromkeys(USUAL, 1.0) | {RATE: 15})


def run(setting: Setting) -> None:
    """Measures and prints."""
    ours = contenders.rerail(setting, "TCP", USUAL)
    peers = contenders.mpi_peers(setting, "TCP", USUAL)
    floors = contenders.floors(setting, "TCP", USUAL)
    table = Table("TCP", speed.columns(USUAL), in_turn("tcp", ours | peers | floors, setting.runs))
    table.add_ratios(GOALS, peers)
    table.show()
