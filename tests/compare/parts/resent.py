"""The bytes sent twice when a rail is cut under one message of 16 MiB, and under one of 4 GiB.

No command sends so long a message, so an MPI program does, through the provider. The kernel makes
the cut: it drops all that arrives on one rail once that has carried an eighth of the message.
"""

import re
from statistics import median

from comparison import Figures, in_turn
from hosts import RAILS, launcher, network, two_hosts
from processes import MeasurementError, Process
from setting import Setting
from stacks import exported
from tables import RERAIL, Goal, Table, number, size_text

SIZES = {f"{size_text(size)} message": size for size in (16 << 20, 4 << 30)}
# Equal rates make both rails carry the message.
MEGABITS = 4000
# In MiB. Whole chunks are sent again, so figures that differ by one chunk are the same.
GOAL = Goal("at most", 1)


def total(counter: str, log: str) -> int:
    """One of the counters that each endpoint logs as it closes, over all ranks and rails."""
    return sum(map(int, re.findall(rf"totals rail=.* {counter}=(\d+)", log)))


def sent_twice(setting: Setting, size: int) -> float:
    """In MiB, for one message on a new network."""
    stack = setting.open_mpis[0]
    command = [
        *launcher(stack),
        *stack.over_rerail(setting.provider(), ",".join(RAILS)),
        *exported("RERAIL_LOG=info,rerail::totals=debug"),
        *(stack.program("mpi_message"), str(size)),
    ]
    with two_hosts(MEGABITS):
        network("control")
        with Process(*command) as job:
            job.await_line()
            network("cut-after", 0, size // 8)
            job.finish(b"\n")
            log = job.log()
    if total("restarts", log) == 0:
        raise MeasurementError(f"the cut did not meet the message:\n{log}")
    return total("resent", log) / (1 << 20)


def run(setting: Setting) -> None:
    """Measures and prints."""

    def both() -> Figures:
        return {column: sent_twice(setting, size) for column, size in SIZES.items()}

    results = in_turn("resent", {RERAIL: both}, setting.runs)
    table = Table("sent twice after a cut, MiB", SIZES, results)
    if figures := results[RERAIL]:
        short, long = SIZES
        excess = median(figures[long]) - median(figures[short])
        table.add("more than for the short one", {long: number(excess)})
        table.add("goal", {long: GOAL.judge(excess)})
    table.show()
