"""What needless restarts cost a fault-free transfer on two rails, with every core overloaded.

The cost is taken in two ways: as the bytes sent twice, and as the goodput beside a transfer whose
stall timeout is too long for any restart. The rails are shaped, so that the goodput shows idle
rails rather than the share of the processor that the scheduler happened to give.
"""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from comparison import Contender, Figures, in_turn
from hosts import PLACE, PORT, RAIL_OPTIONS, on, two_hosts
from processes import Process, serve_and_call
from setting import Setting
from tables import RERAIL, Goal, Table

MEGABITS, LENGTH, BUSY_ON_EACH = 1000, 768 << 20, 2
PATIENT = "with a stall timeout of 10 s"
RESTARTS, TWICE, GOODPUT = "restarts", "sent twice, %", "goodput, MB/s"


@contextmanager
def busy_processors() -> Iterator[None]:
    """Spinning processes, pinned to every processor that we may use."""
    with ExitStack() as stack:
        for processor in [*os.sched_getaffinity(0)] * BUSY_ON_EACH:
            spin = ["taskset", "-c", str(processor), "sh", "-c", "while :; do :; done"]
            stack.enter_context(Process(*spin))
        yield


def transfer(rerail: Path, file: Path, *variables: str) -> Figures:
    """`rerail send` from host a to host b."""
    command, options = ["env", *variables, str(rerail)], [*RAIL_OPTIONS, "--no-key", "--json"]
    receiver = on("b", *command, "recv", "--listen", PLACE, *options, os.devnull)
    sender = on("a", *command, "send", "--to", PLACE, *options, file)
    report = json.loads(serve_and_call(receiver, PORT, sender)[1])
    return {
        RESTARTS: sum(link["restarts"] for link in report["links"]),
        TWICE: 100 * sum(link["bytes_resent"] for link in report["links"]) / report["bytes"],
        GOODPUT: report["bytes"] / report["seconds"] / 1e6,
    }


def run(setting: Setting) -> None:
    """Measures and prints."""
    file = setting.folder / "zeros"
    file.touch()
    os.truncate(file, LENGTH)
    # So that the first transfer does not pay for filling the page cache.
    with file.open("rb") as zeros:
        while zeros.read(1 << 20):
            pass
    contenders: dict[str, Contender] = {
        RERAIL: partial(transfer, setting.rerail, file),
        PATIENT: partial(transfer, setting.rerail, file, "RERAIL_STALL_TIMEOUT=10s"),
    }
    with two_hosts(MEGABITS), busy_processors():
        results = in_turn("load", contenders, setting.runs)
    table = Table("no fault, full CPU load", [RESTARTS, TWICE, GOODPUT], results)
    table.add_ratios({GOODPUT: Goal("at least", 0.99)}, [PATIENT])
    table.add_bounds({TWICE: Goal("at most", 1)})
    calm = set(results[RERAIL].get(RESTARTS, [])) == {0}
    table.show("No link was restarted, so a difference in goodput has another cause." * calm)
