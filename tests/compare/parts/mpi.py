"""One MPI benchmark through the provider, beside ob1 and UCX under the same Open MPI."""

import contenders
import speed
from comparison import in_turn
from setting import Setting
from speed import LATENCY, PAGE_LATENCY, RAILS, RATE, USUAL, Speed, Transport
from tables import RERAIL, Table

RATIOS: dict[Transport, dict[Speed, float]] = {
    "TCP": dict.fromkeys(USUAL, 1.0) | {LATENCY: 1.05, PAGE_LATENCY: 1.05, RATE: 5},
    "shared memory": dict.fromkeys(USUAL, 0.8) | {LATENCY: 1.2, PAGE_LATENCY: 1.2},
}


def run(setting: Setting) -> None:
    """Measures and prints."""
    provider = setting.provider()
    for stack in setting.open_mpis:
        for transport, ratios in RATIOS.items():
            flags = stack.over_rerail(provider, RAILS[transport])
            command = [*stack.mpirun(), *flags, stack.program("mpi_bench")]
            ours = {RERAIL: speed.method(command, USUAL, setting.seconds)}
            peers = contenders.open_mpi(setting, stack, transport, USUAL)
            title = f"under {stack.name}, {transport}"
            table = Table(title, speed.columns(USUAL), in_turn(title, ours | peers, setting.runs))
            table.add_ratios(speed.goals(ratios), peers)
            table.show()
