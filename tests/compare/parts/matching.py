"""The cost of a message to oneself behind a queue of 100,000, beside Open MPI on UCX."""

import json
from functools import partial

from comparison import Contender, Figures, in_turn
from processes import Command, output_of
from setting import Setting
from tables import RERAIL, Goal, Table

DEPTH = 100_000
QUEUES = ["posted", "unexpected"]
WILD = ", wildcards"
GOALS = dict.fromkeys(QUEUES, Goal("at most", 0.5))


def measure(command: Command) -> Figures:
    """Runs `rerail bench matching` or mpi_matching.c."""
    return {
        it["queue"] + WILD * it["wildcards"]: float(nanos["median"])
        for it in json.loads(output_of(*command))["matching"]
        for depth, nanos in zip(it["depths"], it["nanos"], strict=True)
        if depth == DEPTH
    }


def run(setting: Setting) -> None:
    """Measures and prints."""
    seconds = str(setting.seconds)
    bench = [str(setting.rerail), "bench", "matching", "--json", "--seconds", seconds]
    peers: dict[str, Contender] = {}
    for stack in setting.open_mpis:
        if stack.name_on_ucx:
            launch = [*stack.mpirun(ranks=1), *stack.over_ucx("shared memory")]
            command = [*launch, stack.program("mpi_matching"), seconds, str(DEPTH)]
            peers[stack.name_on_ucx] = partial(measure, command)
    results = in_turn("matching", {RERAIL: partial(measure, bench), **peers}, setting.runs)
    columns = [*QUEUES, *(queue + WILD for queue in QUEUES)]
    table = Table(f"ns a message at depth {DEPTH:,}", columns, results)
    table.add_ratios(GOALS, peers)
    table.show()
