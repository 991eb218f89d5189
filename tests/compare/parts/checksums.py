"""TCP between two namespaces, where rerail's frames carry checksums and the peers' do not."""

from functools import partial
from pathlib import Path

import speed
from comparison import Contender, in_turn
from hosts import bench, launcher, network, on, two_hosts
from processes import Command, two_processors
from setting import Setting
from speed import BANDWIDTHS, LATENCY, PAGE_LATENCY, USUAL
from tables import RERAIL, Table

DEVICE = "rail0"
LOCAL = ["-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
GOALS = speed.goals(dict.fromkeys(BANDWIDTHS, 0.9) | {LATENCY: 1.0, PAGE_LATENCY: 1.0})


def pinned(folder: Path) -> Path:
    """A script that runs a rank on its host and its own processor."""
    script = folder / "pinned"
    ranks = (
        f'{rank}) exec {" ".join(map(str, on(host, "taskset", "-c", processor)))} "$@" ;;'
        for rank, (host, processor) in enumerate(zip("ab", two_processors(), strict=True))
    )
    lines = ["#!/bin/sh", "case ${OMPI_COMM_WORLD_RANK-$PMI_RANK} in", *ranks, "esac"]
    script.write_text("\n".join(lines))
    script.chmod(0o755)
    return script


def peers(setting: Setting) -> dict[str, Contender]:
    """Every MPI that is present, on one rail."""
    commands: dict[str, Command] = {}
    wrapper = pinned(setting.folder)
    for stack in setting.open_mpis:
        ways = {f"{stack.name} `ob1`": stack.over_ob1("TCP", DEVICE)}
        if stack.name_on_ucx:
            ways[stack.name_on_ucx] = stack.over_ucx("TCP", DEVICE)
        for name, flags in ways.items():
            commands[name] = [*launcher(stack), *flags, wrapper, stack.program("mpi_bench")]
    if mpich := setting.mpich:
        launch: Command = [mpich.prefix / "bin/mpiexec", "-launcher", "fork", "-np", "2"]
        program = [wrapper, mpich.program("mpi_bench")]
        commands[mpich.name] = ["env", *mpich.variables("TCP", DEVICE), *launch, *LOCAL, *program]
    return {name: speed.method(it, USUAL, setting.seconds) for name, it in commands.items()}


def run(setting: Setting) -> None:
    """Measures and prints."""
    ours: dict[str, Contender] = {RERAIL: partial(bench, setting, USUAL, [f"tcp:{DEVICE}"])}
    others = peers(setting)
    with two_hosts():
        network("control")
        network("congestion", "reno")
        results = in_turn("checksums", ours | others, setting.runs)
    table = Table("TCP between namespaces", speed.columns(USUAL), results)
    table.add_ratios(GOALS, others)
    table.show()
