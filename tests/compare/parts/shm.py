"""Latency, rate and bandwidth over shared memory, beside the MPI stacks, UCX and the floor."""

import contenders
import speed
from comparison import in_turn
from setting import Setting
from speed import BANDWIDTHS, LATENCY, RATE, USUAL
from tables import Table

GOALS = speed.goals({LATENCY: 1.0, RATE: 1.0} | dict.fromkeys(BANDWIDTHS, 1.2))


def run(setting: Setting) -> None:
    """Measures and prints."""
    ours = contenders.rerail(setting, "shared memory", USUAL)
    peers = contenders.ucx_perftests(setting, USUAL)
    peers |= contenders.mpi_peers(setting, "shared memory", USUAL)
    floors = contenders.floors(setting, "shared memory", USUAL)
    results = in_turn("shm", ours | peers | floors, setting.runs)
    table = Table("shared memory", speed.columns(USUAL), results)
    table.add_ratios(GOALS, peers)
    table.show()
