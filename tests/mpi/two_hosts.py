"""Ranks in two network namespaces, whose rails are cut and mended in turn."""

import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import programs
from cutting import Rails
from job import Command, FailedError, Job, SkippedError, require
from launch import HERE, Setup
from one_host import Test
from programs import Program

NAME = f"rerail-mpi-{os.getpid()}"
WAYS = ("down", "drop", "drop-forth", "reset")
CUTS = [(way, rail) for way in WAYS for rail in (0, 1)]
TCP_RAILS = "tcp:rail0,tcp:rail1"
# Shared memory must not pair between the hosts, although they have one kernel.
ALL_RAILS = f"shm,{TCP_RAILS}"
OVER_OB1 = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include rail0,rail1"


def network(*words: object) -> None:
    """Runs tests/network.sh."""
    subprocess.run([HERE.parent / "network.sh", NAME, *map(str, words)], check=True)


RAILS = Rails("rail", partial(network, "cut"), partial(network, "mend"))


@contextmanager
def hosts() -> Iterator[None]:
    """The namespaces, for one test."""
    if os.geteuid() != 0:
        raise SkippedError("it needs root")
    try:
        for action in ("create", "control"):
            network(action)
        yield
    finally:
        network("remove")


def start(setup: Setup, program: Program, transport: Command, rails: str = ALL_RAILS) -> Job:
    """Starts a job with half of its ranks on each host."""
    agent, half = HERE / "on_host.sh", program.ranks // 2
    placement = ["--host", f"10.71.9.1:{half},10.71.9.2:{half}", "--map-by", "node"]
    setting = "plm_rsh_agent" if setup.is_4 else "plm_ssh_agent"
    command = [
        *setup.mpirun(program.ranks, rails, "control"),
        *setup.launcher_setting(setting, str(agent)),
        *placement,
        *transport,
        *program.command,
    ]
    return Job([agent, "10.71.9.1", "exec", *command], {"NETWORK": NAME}, program.files)


def check_counters(job: Job) -> None:
    """Both rails carried payload, and nothing else carried any."""
    used = {rail for rail, sent in job.totals("sent").items() if sent > 0}
    subnets = {re.sub(r"\.\d+$", "", rail) for rail in used}
    require(subnets == {"tcp:10.71.0", "tcp:10.71.1"}, f"the payload went over {sorted(used)}")


def survives(setup: Setup, program: Program) -> None:
    """Runs a program as often as it takes to make every cut. Each run must pass."""
    left, idle_runs = deque(CUTS), 0
    # Ranks that share a host must use the rails too.
    rails = ALL_RAILS if program.ranks == 2 else TCP_RAILS
    with hosts():
        while left:
            made = 0
            with start(setup, program, setup.over_rerail(), rails) as job:
                while left and RAILS.cut_and_mend(job, *left[0]):
                    left.popleft()
                    made += 1
                program.finish(job)
                check_counters(job)
                require(job.totals("restarts").total() >= made, "a cut went unnoticed")
            idle_runs = 0 if made else idle_runs + 1
            require(idle_runs < 5, "the program is too short for a cut")


def ob1_fails(setup: Setup, way: str) -> None:
    """A cut that rerail survives stops or aborts the same job on Open MPI's own TCP transport."""
    program, patience = programs.netpipe(1 << 20, 1 << 20, 10**6), 20 if setup.full else 10
    with hosts(), start(setup, program, setup.over_rerail()) as job:
        require(RAILS.cut_and_mend(job, way, 0, patience), "it ended on rerail")
    with hosts(), start(setup, program, OVER_OB1.split()) as job:
        require(RAILS.carries(job, 0, "before its cut"), "it did not run even without a cut")
        try:
            survived = RAILS.cut_and_mend(job, way, 0, patience)
        except FailedError as error:
            require("while the other is cut" in str(error), str(error))
        else:
            require(not survived and job.status() != 0, "it survived")


def logs_once(setup: Setup) -> None:
    """Each end logs one line for a failover, and one for the return."""
    program = programs.ours(setup, "jobs", "stream")

    def lines(job: Job, rail: int) -> list[list[str]]:
        pattern = r'rerail\[host{0}:\d+\].* link (down|back).* rail="tcp:10\.71\.{1}\.{0}"'
        return [re.findall(pattern.format(host, rail), job.read("log")) for host in (1, 2)]

    def logged(job: Job, rail: int, wanted: list[str]) -> Callable[[], bool]:
        return lambda: all(len(of_host) >= len(wanted) for of_host in lines(job, rail))

    with hosts(), start(setup, program, setup.over_rerail()) as job:
        wanted: list[list[str]] = [[], []]
        for way, rail in CUTS:
            require(RAILS.cut_and_mend(job, way, rail), "it ended early")
            wanted[rail] += ["down", "back"]
            job.runs_until(logged(job, rail, wanted[rail]), "the lines", patience=20)
        (job.folder / "stop").touch()
        program.finish(job)
        check_counters(job)
        for rail in (0, 1):
            require(lines(job, rail) == [wanted[rail]] * 2, f"rail{rail}: {lines(job, rail)}")


def mixed(setup: Setup) -> None:
    """As on a cluster: shared memory within each host, and the rails between them."""
    program = programs.ours(setup, "jobs", "stream", 4)
    with hosts(), start(setup, program, setup.over_rerail()) as job:
        for way, rail in (("drop", 0), ("down", 1)):
            require(RAILS.cut_and_mend(job, way, rail), "it ended early")
        (job.folder / "stop").touch()
        program.finish(job)
        require(job.totals("sent")["shm"] > 0, "shared memory carried nothing")


def computes(setup: Setup) -> None:
    """Both rails die before the sends, and only the second returns, while the sender computes."""
    program = programs.ours(setup, "jobs", "the_sender_computes")
    with hosts(), start(setup, program, setup.over_rerail()) as job:
        job.await_file("ready")
        # Let the last messages of the warm-up arrive.
        time.sleep(0.2)
        for rail in (0, 1):
            network("cut", rail, "drop")
        (job.folder / "go").touch()
        job.await_file("sent")
        time.sleep(0.5)
        require(not (job.folder / "received").exists(), "the messages got past the cuts")
        network("mend", 1)
        program.finish(job)


def damaged(setup: Setup) -> None:
    """One rail changes bytes that TCP takes for good. The program checks every byte."""
    program = programs.ours(setup, "jobs", "stream")
    line = r'link down: it delivered damaged bytes.* device="rail0" host="host1" label="rank 0"'
    with hosts():
        network("damage", 0)
        with start(setup, program, setup.over_rerail()) as job:
            job.runs_until(lambda: len(re.findall(line, job.read("log"))) >= 3, "damage", 60)
            (job.folder / "stop").touch()
            program.finish(job)


def outlasts_resets(setup: Setup) -> None:
    """Every rail answers with resets for longer than an endpoint's own refusal timeout."""
    program = programs.ours(setup, "jobs", "stream")
    with hosts(), start(setup, program, setup.over_rerail()) as job:
        require(RAILS.carries(job, 0, "before its cut"), "it ended early")
        for rail in (0, 1):
            network("cut", rail, "reset")
        time.sleep(70)
        require("Connection refused" in job.read("log"), "no dial was refused")
        network("mend", 1)
        require(RAILS.carries(job, 1, "after its repair"), "the job was ended")
        (job.folder / "stop").touch()
        program.finish(job)


def cuts(setup: Setup) -> Iterator[Test]:
    """The whole suite."""
    chosen = [
        programs.netpipe(256 << 10, 1 << 20, 200),
        programs.hpcc(2000 if setup.full else 1000),
        programs.ring(setup, 2, 800),
    ]
    for program in chosen:
        yield program.name, partial(survives, setup, program)
    yield "each_end_logs_once", partial(logs_once, setup)
    yield "with_shared_memory_in_each_host", partial(mixed, setup)
    yield "a_sender_computes", partial(computes, setup)
    yield "a_rail_damages_bytes", partial(damaged, setup)
    if setup.full:
        yield "resets_for_over_a_minute", partial(outlasts_resets, setup)
    for way in WAYS if setup.full else ("drop", "reset"):
        yield f"ob1_fails_{way}", partial(ob1_fails, setup, way)
