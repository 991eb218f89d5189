"""The network namespaces: one for loopback, and the two hosts of `network.sh`."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import speed
from comparison import HERE, Figures, skip
from processes import Command, MeasurementError, output_of, serve_and_call, two_processors
from setting import Setting
from speed import Speed
from stacks import OpenMpi

# Host b's address on each rail.
ADDRESSES = ["10.71.0.2", "10.71.1.2"]
PORT = 7000
PLACE = f"{ADDRESSES[0]}:{PORT}"
RAILS = ["tcp:rail0", "tcp:rail1"]
RAIL_OPTIONS = [f"--rail={rail}" for rail in RAILS]
# What the launchers run in place of ssh, and the hosts' addresses on the control veth.
AGENT = HERE.parent / "mpi/on_host.sh"
CONTROL = ["10.71.9.1", "10.71.9.2"]
NAME = f"rerail-compare-{os.getpid()}"
CLONE_NEWNET = 0x4000_0000


def level_loopback() -> None:
    """Moves this process to a namespace in which every contender's TCP uses Reno.

    rerail asks for it on loopback. The peers take the host's choice, and BBR would slow them.
    """
    choice = Path("/proc/sys/net/ipv4/tcp_congestion_control")
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        skip("Reno for the peers", f"it needs root, so they use {choice.read_text().strip()}")
        return
    output_of("ip", "link", "set", "lo", "up")
    choice.write_text("reno")


def network(*action: str | int) -> None:
    """Runs an action of `network.sh`."""
    output_of("bash", HERE.parent / "network.sh", NAME, *map(str, action))


def on(host: str, *command: str | Path) -> Command:
    """The command line that runs a command on host a or b."""
    return ["ip", "netns", "exec", f"{NAME}-{host}", *command]


def launcher(stack: OpenMpi, ranks: int = 2) -> Command:
    """The start of a command that deals ranks out to the two hosts. It needs the control veth."""
    return [
        *("env", f"NETWORK={NAME}", AGENT, CONTROL[0], "exec"),
        *stack.mpirun(ranks, device="control", binding="none"),
        *stack.launcher_setting("plm_rsh_agent" if stack.is_4 else "plm_ssh_agent", AGENT),
        *("--host", ",".join(f"{host}:{ranks // 2}" for host in CONTROL), "--map-by", "node"),
    ]


def bench(
    setting: Setting, speeds: Sequence[Speed], rails: Sequence[str] = RAILS, to: str = ADDRESSES[0]
) -> Figures:
    """`rerail bench` from host a to host b, each on a processor of its own."""
    options = [str(setting.rerail), "bench", "--no-key", *(f"--rail={rail}" for rail in rails)]
    leader, follower = (
        on(host, "taskset", "-c", processor, *options)
        for host, processor in zip("ab", two_processors(), strict=True)
    )

    def lead(*command: str | Path) -> str:
        return serve_and_call([*follower, "--listen", f"{to}:{PORT}"], PORT, command)[1]

    return speed.bench([*leader, "--to", f"{to}:{PORT}"], speeds, setting.seconds, lead)


@contextmanager
def two_hosts(*megabits: int) -> Iterator[None]:
    """A new network, with the rails shaped to these rates if any are given."""
    if os.geteuid() != 0:
        raise MeasurementError("network namespaces need root")
    try:
        network("create", *(f"{rate}mbit" for rate in megabits))
        yield
    finally:
        network("remove")
