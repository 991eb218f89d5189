"""Who takes speed figures on this host: rerail, its peers and the floor."""

import socket
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import speed
from comparison import Contender, Figures, skip
from processes import MeasurementError, serve_and_call, two_processors
from setting import Setting
from speed import LATENCY, RAILS, RATE, Speed, Transport
from stacks import OpenMpi, compiled, ucx_variables, ucx_version
from tables import RERAIL

Contenders = dict[str, Contender]


def rerail(setting: Setting, transport: Transport, speeds: Sequence[Speed]) -> Contenders:
    """`rerail bench` on one rail."""
    command = [str(setting.rerail), "bench", "--rail", RAILS[transport]]
    return {RERAIL: partial(speed.bench, command, speeds, setting.seconds)}


def open_mpi(
    setting: Setting, stack: OpenMpi, transport: Transport, speeds: Sequence[Speed]
) -> Contenders:
    """One Open MPI on `ob1` and on UCX."""
    ways = {f"{stack.name} `ob1`": stack.over_ob1(transport)}
    if stack.name_on_ucx:
        ways[stack.name_on_ucx] = stack.over_ucx(transport)
    program = stack.program("mpi_bench")
    return {
        name: speed.method([*stack.mpirun(), *flags, program], speeds, setting.seconds)
        for name, flags in ways.items()
    }


def mpi_peers(setting: Setting, transport: Transport, speeds: Sequence[Speed]) -> Contenders:
    """Every MPI that is present."""
    peers: Contenders = {}
    for stack in setting.open_mpis:
        peers |= open_mpi(setting, stack, transport, speeds)
    if mpich := setting.mpich:
        command = [*mpich.mpirun(transport), mpich.program("mpi_bench")]
        peers[mpich.name] = speed.method(command, speeds, setting.seconds)
    return peers


def floors(setting: Setting, transport: Transport, speeds: Sequence[Speed]) -> Contenders:
    """The raw mechanisms, each with those of the figures that it can take."""

    def floor(name: str, way: str, able: Sequence[Speed]) -> Contender | None:
        command = [str(compiled(name, setting.folder, "cc")), way, *two_processors()]
        chosen = [it for it in speeds if it in able]
        return speed.method(command, chosen, setting.seconds) if chosen else None

    if transport == "TCP":
        ways = {
            "plain sockets": floor("floor_tcp", "each", speeds),
            "a window in one write": floor("floor_tcp", "window", [RATE]),
        }
    else:
        long = [it for it in speeds if it.size >= 4 << 10]
        ways = {
            "one cache line": floor("floor_shm", "line", [LATENCY]),
            "`process_vm_readv`": floor("floor_shm", "read", long),
        }
    return {f"floor: {name}": way for name, way in ways.items() if way}


def ucx_perftests(setting: Setting, speeds: Sequence[Speed]) -> Contenders:
    """UCX's own benchmark of tagged messages on shared memory, from beside each Open MPI."""

    def one_run(program: Path) -> Figures:
        return {it.column: perftest(program, it, count(program, it)) for it in speeds}

    @cache
    def count(program: Path, it: Speed) -> int:
        """It runs for a count rather than a time, so a brief trial finds one."""
        trial = perftest(program, it, max(16, min(20_000, (256 << 20) // it.size)))
        return speed.count_for(it, trial, setting.seconds)

    peers: Contenders = {}
    for stack in setting.open_mpis:
        if (program := stack.prefix / "bin/ucx_perftest").exists():
            peers[f"`ucx_perftest` {ucx_version(stack.prefix)}"] = partial(one_run, program)
        else:
            skip("`ucx_perftest`", f"it is not in {stack.prefix}")
    return peers


def perftest(program: Path, it: Speed, count: int) -> float:
    """The mean over one whole run of `ucx_perftest`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    test = "tag_lat" if it.measure == "latency" else "tag_bw"
    options = f"-p {port} -t {test} -s {it.size} -n {count} -w {count // 10} -f -v".split()
    client, server = (
        ["env", *ucx_variables("shared memory"), str(program), "-c", processor, *options]
        for processor in two_processors()
    )
    _, printed = serve_and_call(server, port, [*client, "127.0.0.1"])
    rows = [line.replace(" ", "").split(",") for line in printed.splitlines() if "," in line]
    if len(rows) < 2:
        raise MeasurementError(f"{program} printed no figure: {printed}")
    # The latency has only three decimals, so it comes from the rate too.
    rate = float(dict(zip(rows[0], rows[-1], strict=True))["overall_mr"])
    return {"latency": 1e6 / rate, "rate": rate / 1e6, "bandwidth": rate * it.size / 1e9}[
        it.measure
    ]
