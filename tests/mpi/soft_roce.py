"""An MPI job over verbs, in the Soft-RoCE guest. The guest runs this file as a script."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import programs
from cutting import Rails
from job import Command, Job, SkippedError, output_of, require
from launch import HERE, Setup
from one_host import Test

GUEST_SECONDS = 1500


def cut(rail: int, way: str) -> None:
    """Pulls the cable, or has the packets vanish."""
    subprocess.run(["rail", way, f"a{rail}", f"b{rail}"], check=True)


def mend(rail: int) -> None:
    """Undoes either."""
    for repair in ("up", "pass"):
        cut(rail, repair)


def in_guest(setup: Setup) -> None:
    """Each rank has one end of both rails, and each rail is cut once."""
    program, rails = programs.ours(setup, "jobs", "stream"), Rails("a", cut, mend)
    ends = [[f"verbs:rxe_{end}{rail}:1" for rail in (0, 1)] for end in "ab"]
    by_rank = (
        "if [ $OMPI_COMM_WORLD_RANK = 0 ]; then r=$1; else r=$2; fi; RERAIL_RAILS=$r exec $3 $4"
    )
    command = ["sh", "-c", by_rank, "sh", *map(",".join, ends), *program.command]
    with Job(setup.on_one_host(2, command)) as job:
        for rail, way in enumerate(("drop", "down")):
            require(rails.cut_and_mend(job, way, rail), "it ended early")
        (job.folder / "stop").touch()
        program.finish(job)
        for counter in ("sent", "restarts"):
            used = {rail for rail, count in job.totals(counter).items() if count > 0}
            require(used == {*ends[0], *ends[1]}, f"only {sorted(used)} have {counter}")
        print(job.read("log"))


def verbs(setup: Setup) -> Iterator[Test]:
    """The whole suite."""

    def boot() -> None:
        if "libibverbs" not in output_of(["readelf", "-d", setup.provider / "librerail_fi.so"]):
            raise SkippedError("the provider was built without the feature verbs")
        if setup.prefix != Path("/usr"):
            raise SkippedError("only the system's libibverbs is known to drive Soft-RoCE")
        guest: Command = [HERE.parent / "softroce/vm-run", "-t", str(GUEST_SECONDS)]
        script: Command = [sys.executable, "-B", __file__]
        with Job([*guest, *script, setup.prefix, setup.provider, setup.build]) as job:
            require(job.status(GUEST_SECONDS + 600) == 0, "the guest's test did not pass")

    yield "a_stream_survives_cuts", boot


if __name__ == "__main__":
    prefix, provider, build = map(Path, sys.argv[1:])
    in_guest(Setup(prefix, provider, build, rails="verbs", full=False))
