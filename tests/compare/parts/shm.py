"""Latency, rate and bandwidth over shared memory, beside the MPI stacks, UCX and the floor."""

import contenders
import speed
from comparison import in_turn
from setting import Setting
from speed import RATE, REWRITTEN, USUAL
from tables import Table

GOALS = speed.goals(dict.fromkeys(USUAL, 1.0) | dict.fromkeys([RATE, *REWRITTEN], 1.2))
ALL = [*USUAL, *REWRITTEN]


def run(setting: Setting) -> None:
    """Measures and prints."""
    ours = contenders.rerail(setting, "shared memory", ALL)
    peers = contenders.ucx_perftests(setting, USUAL)
    peers |= contenders.mpi_peers(setting, "shared memory", ALL)
    floors = contenders.floors(setting, "shared memory", USUAL)
    results = in_turn("shm", ours | peers | floors, setting.runs)
    table = Table("shared memory", speed.columns(ALL), results)
    table.add_ratios(GOALS, peers)
    table.show()
