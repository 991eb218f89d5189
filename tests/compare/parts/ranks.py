"""Many ranks under Open MPI, on two hosts with two TCP rails, beside ob1.

The ranks far outnumber the processors, and yield when idle. Ranks of one host use TCP too.
Memory and descriptors are those of the rank that has the most.
"""

import re
from collections.abc import Callable
from functools import partial

from comparison import Contender, Figures, in_turn
from hosts import RAILS, launcher, network, two_hosts
from processes import Command, Process
from setting import Setting
from stacks import OpenMpi, mca
from tables import RERAIL, Goal, Table

OB1 = "ob1"
ROUNDS, SLEEP_SECONDS, BACKLOG = 20, 10, 70_000
EACH, FIRST, PACKETS = "a round, ms", "the first, ms", "packets in all"
MEMORY, DESCRIPTORS, ALARMS = "memory, MiB", "descriptors", "warnings"
ASLEEP, DRAIN = "packets a second", "drain, ms"
ALL_TO_ALL_GOALS = {
    EACH: Goal("at most", 1.1),
    FIRST: Goal("at most", 1.5),
    PACKETS: Goal("at most", 1.5),
    MEMORY: Goal("at most", 1.25),
    DESCRIPTORS: Goal("at most", 1.25),
}

# Turns what the program has printed into a table's figures.
Reading = Callable[[Figures], Figures]


def all_to_all(found: Figures) -> Figures:
    """For the case of that name."""
    return {
        EACH: 1e3 * found["each"],
        FIRST: 1e3 * found["first"],
        PACKETS: found["packets"],
        "of a round": found["packets_of_a_round"],
        MEMORY: found["memory"],
        DESCRIPTORS: int(found["descriptors"]),
        ALARMS: found[ALARMS],
    }


def asleep(found: Figures) -> Figures:
    """For the case `sleep`."""
    return {
        ASLEEP: found["packets"],
        "in its second half": found["later_packets"],
        "% of a core then": 100 * found["processor"],
    }


def run_job(command: Command, read: Reading) -> Figures:
    """On a new network."""
    with two_hosts():
        network("control")
        with Process(*command) as job:
            lines = map(str.split, job.finish().splitlines())
            warnings = len(re.findall(r" (WARN|ERROR) ", job.log()))
    return read({name: float(figure) for name, figure in lines} | {ALARMS: warnings})


def measure(setting: Setting, stack: OpenMpi, ranks: int, case: Command, read: Reading) -> Table:
    """Runs a case of mpi_ranks.c on each contender in turn."""
    start = [*launcher(stack, ranks), "--oversubscribe", *mca(mpi_yield_when_idle="1")]
    transports = {
        RERAIL: stack.over_rerail(setting.provider(), ",".join(RAILS)),
        OB1: stack.over_ob1("TCP", "rail0,rail1"),
    }
    contenders: dict[str, Contender] = {
        name: partial(run_job, [*start, *transport, stack.program("mpi_ranks"), *case], read)
        for name, transport in transports.items()
    }
    title = f"{case[0]}, {ranks} ranks, {stack.name}"
    results = in_turn(title, contenders, setting.runs)
    return Table(title, dict.fromkeys(name for it in results.values() for name in it), results)


def run(setting: Setting) -> None:
    """Measures and prints."""
    setting.provider()
    for stack in setting.open_mpis:
        for ranks in setting.ranks:
            table = measure(setting, stack, ranks, ["all-to-all", str(ROUNDS)], all_to_all)
            table.add_ratios(ALL_TO_ALL_GOALS, [OB1])
            table.add_bounds({ALARMS: Goal("at most", 0)})
            table.show(f"The first round connects, and {ROUNDS} follow it.")
        table = measure(setting, stack, 32, ["sleep", str(SLEEP_SECONDS)], asleep)
        table.add_bounds({ASLEEP: Goal("at most", 1000)})
        table.show()
        case = ["backlog", str(BACKLOG)]
        table = measure(setting, stack, 2, case, lambda found: {DRAIN: 1e3 * found["drain"]})
        table.add_ratios({DRAIN: Goal("at most", 2)}, [OB1])
        table.show(f"{BACKLOG:,} messages of 1 KiB have waited unmatched.")
