"""The suites that need neither root nor a second host."""

import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import programs
from job import Job, output_of, require
from launch import Setup
from programs import Program

Test = tuple[str, Callable[[], None]]


def run(setup: Setup, program: Program, times: int = 1) -> None:
    """Runs a program to its end."""
    for _ in range(times):
        with Job(setup.on_one_host(program.ranks, program.command), files=program.files) as job:
            program.finish(job)


def fabric(setup: Setup) -> Iterator[Test]:
    """libfabric's own tools, and the cases in bindings/libfabric/tests."""

    def info() -> None:
        text = output_of(["fi_info", "-p", "rerail"], setup.variables())
        require("provider: rerail" in text and "FI_EP_RDM" in text, f"it printed {text!r}")

    def missing_rail() -> None:
        with Job([*setup.mpirun(1, "tcp:nonesuch"), *setup.over_rerail(), "NPopenmpi"]) as job:
            require(job.status() != 0, "it ran")
            require('no rail "tcp:nonesuch"; this host has' in job.read("log"), "it gave no cause")

    def case(name: str) -> None:
        output_of([setup.build / "cases", name], setup.variables())

    yield "fi_info", info
    for mode in ("msg", "tagged"):
        yield f"fi_pingpong_{mode}", partial(ping_pong, setup, mode)
    yield "a_missing_rail_is_named", missing_rail
    for name in output_of([setup.build / "cases"]).split():
        yield name, partial(case, name)


def ping_pong(setup: Setup, mode: str) -> None:
    """fi_pingpong, checking the data at each of its sizes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"fi_pingpong -p rerail -e rdm -m {mode} -c -I 10".split()
    with Job([*command, "-B", str(port)], setup.variables()) as server:
        listening = f":{port:04X} 00000000:0000 0A"
        server.runs_until(lambda: listening in Path("/proc/net/tcp").read_text(), "it to listen")
        text = output_of([*command, "-P", str(port), "127.0.0.1"], setup.variables())
        server.succeed()
    require(text.count("=10 ") >= 6, f"it printed {text!r}")


def others(setup: Setup) -> Iterator[Test]:
    """Programs that were written elsewhere."""
    chosen = [
        programs.netpipe(1, 8 << 20, 50 if setup.full else 5),
        programs.hpcc(2000 if setup.full else 500),
        programs.mpi4py(setup, "helloworld", 4, "I am process 3 of 4"),
        programs.ring(setup, 4, 50),
    ]
    # Debian's mpi4py is too old to have this one. With --pickle it receives by matched probes.
    if not setup.is_4:
        options = "--pickle --max-size 4194304 --skip 2 --loop 20 --skip-large 1 --loop-large 5"
        chosen.append(programs.mpi4py(setup, "pingpong", 2, "4194304 ", options))
    for program in chosen:
        yield program.name, partial(run, setup, program)


def rules(setup: Setup) -> Iterator[Test]:
    """The cases of rules.c. The one that needs 9 GiB of memory is only in the full form."""
    for name in output_of([setup.build / "rules"]).split():
        if setup.full or "4_gib" not in name:
            yield name, partial(run, setup, programs.ours(setup, "rules", name))


def jobs(setup: Setup) -> Iterator[Test]:
    """Starting, ending and computing."""

    def killed() -> None:
        with Job(setup.on_one_host(4, [setup.build / "jobs", "one_is_killed"])) as job:
            job.await_file("killed")
            require(job.status(patience=20) != 0, "the job succeeded")
            deadline = time.monotonic() + 5
            while job.survivors():
                require(time.monotonic() < deadline, "ranks outlived the job")
                time.sleep(0.05)

    def computing() -> None:
        program = programs.ours(setup, "jobs", "the_sender_computes")
        with Job(setup.on_one_host(2, program.command), files={"go": ""}) as job:
            program.finish(job)

    sixteen, times = programs.ours(setup, "jobs", "all_to_all", 16), 20 if setup.full else 2
    yield f"sixteen_ranks_{times}_times", partial(run, setup, sixteen, times)
    yield "a_killed_rank_ends_the_job", killed
    yield "a_sender_computes", computing
    for name, ranks in (
        ("a_flood_hides_no_sender", 3),
        ("unmatched_100_mb", 2),
        ("a_million_receives", 2),
    ):
        yield name, partial(run, setup, programs.ours(setup, "jobs", name, ranks))
