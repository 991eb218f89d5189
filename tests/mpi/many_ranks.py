"""Many more ranks than processors, on two hosts. Ranks of one host use TCP too."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

import programs
from job import Job, require
from launch import Setup
from one_host import Test
from programs import Program
from two_hosts import RAILS, TCP_RAILS, WAYS, hosts, network, start

CONGESTION_CONTROLS = ("reno", "cubic", "bbr")


def begin(setup: Setup, program: Program) -> Job:
    """Starts a job that has only the two rails."""
    return start(setup, program, setup.over_rerail(), TCP_RAILS)


def require_calm(job: Job) -> None:
    """Nothing has failed, and nothing has seemed to."""
    warnings = re.findall(r".* (?:WARN|ERROR) .*", job.read("log"))
    require(not warnings, f"{len(warnings)} warnings, the first: {warnings[:1]}")
    require(job.totals("restarts").total() == 0, "a link was restarted")


def frames_and_links(setup: Setup) -> None:
    """Most pairs need one link, and most messages one frame."""
    ranks, rounds = 32, 100
    program = programs.ours(setup, "jobs", "a_hundred_rounds", ranks)
    with hosts(), begin(setup, program) as job:
        program.finish(job)
        require_calm(job)
        frames, links = (
            job.totals(name).total() / ranks / (ranks - 1) for name in ("frames", "links")
        )
        require(1 <= frames / rounds <= 1.5, f"{frames / rounds:.2f} frames for each message")
        require(1 <= links <= 1.25, f"{links:.2f} links for each peer")


def stays_calm(setup: Setup, control: str, ranks: int, seconds: int) -> None:
    """An all-to-all with no fault."""
    program = programs.ours(setup, "jobs", "rounds", ranks)
    with hosts():
        network("congestion", control)
        with begin(setup, program) as job:
            job.await_file("ready")
            require(RAILS.uses(job, control), f"its connections do not use {control}")
            time.sleep(seconds)
            (job.folder / "stop").touch()
            program.finish(job)
            require_calm(job)


def waits_quietly(setup: Setup) -> None:
    """While each of 32 ranks waits for all, the rails carry under 1,000 packets a second."""
    program, seconds = programs.ours(setup, "jobs", "all_wait", 32), 4
    with hosts(), begin(setup, program) as job:
        job.await_file("ready")
        # The peers become idle, and their last acknowledgements leave.
        time.sleep(3)
        before = RAILS.packets(job)
        time.sleep(seconds)
        rate = (RAILS.packets(job) - before) / seconds
        (job.folder / "go").touch()
        program.finish(job)
        require_calm(job)
        require(0 < rate < 1000, f"{rate:.0f} packets a second")


def survives_cuts(setup: Setup, ranks: int) -> None:
    """Each cut strikes the rail that the last has left. A rank logs it once, with a count."""
    program = programs.ours(setup, "jobs", "rounds", ranks)

    def lines(job: Job, text: str) -> Counter[str]:
        # A device that goes down also ends the path to the ranks of its own host.
        found = re.findall(rf'rerail\[(host\d):(\d+)\].* {text}.* host="(\w+)"', job.read("log"))
        return Counter(f"{own}:{process}" for own, process, far in found if far != own)

    def await_lines(job: Job, text: str, each: int) -> None:
        def have_come() -> bool:
            return len(found := lines(job, text)) == ranks and min(found.values()) >= each

        job.runs_until(have_come, f"line {each} of {text!r} from every rank", 60)

    with hosts(), begin(setup, program) as job:
        job.await_file("ready")
        for made, (way, rail) in enumerate(zip(WAYS, cycle((0, 1))), 1):
            require(RAILS.carries(job, rail, "before its cut"), "it ended early")
            network("cut", rail, way)
            require(RAILS.carries(job, 1 - rail, f"during the cut ({way})"), "it ended early")
            await_lines(job, "link down", made)
            network("mend", rail)
            await_lines(job, "link back in use", made)
        (job.folder / "stop").touch()
        program.finish(job)
        down = lines(job, "link down")
        require(set(down.values()) == {len(WAYS)}, f"lines for {len(WAYS)} cuts: {down}")
        require("seems to have died" not in job.read("log"), "a cut was taken for a death")
        still_down = lines(job, "link stays down")
        require(max(still_down.values(), default=0) <= len(WAYS), f"stays down: {still_down}")
        counts = map(int, re.findall(r"link down.* peers=(\d+)", job.read("log")))
        require(max(counts, default=0) > 1, "no line counts several peers")


def has_few_descriptors(setup: Setup, hard: int) -> None:
    """Large messages among 32 ranks would like 62 connections. A rank starts with about 30."""
    program = programs.ours(setup, "jobs", "all_to_all", 32)
    program = replace(program, command=["prlimit", f"--nofile=40:{hard}", *program.command])
    with hosts(), begin(setup, program) as job:
        program.finish(job)
        if hard > 200:
            require_calm(job)


def ranks(setup: Setup) -> Iterator[Test]:
    """The whole suite."""
    size, seconds = (128, 600) if setup.full else (16, 2)
    yield "frames_and_links", partial(frames_and_links, setup)
    yield "all_wait_quietly", partial(waits_quietly, setup)
    yield "a_low_soft_limit_is_raised", partial(has_few_descriptors, setup, 1024)
    yield "one_descriptor_for_each_peer", partial(has_few_descriptors, setup, 72)
    yield f"{size}_ranks_survive_cuts", partial(survives_cuts, setup, size)
    for control in CONGESTION_CONTROLS:
        yield (
            f"{size}_ranks_stay_calm_{control}",
            partial(stays_calm, setup, control, size, seconds),
        )
