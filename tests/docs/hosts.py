"""Two hosts with the addresses and the files that the pages' commands expect."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pages import ROOT

# Only a hang takes this long.
PATIENCE = 600


@dataclass(frozen=True)
class Hosts:
    """The namespaces NAME-a at 10.0.0.1 and 10.0.1.1, and NAME-b at .2. They share a folder."""

    name: str
    folder: Path

    def run(self, script: str) -> str | None:
        """Runs a bash script on the first host, and returns its output if it fails."""
        variables = {
            "PATH": f"{self.folder}/target/release:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            # There may be more ranks than cores.
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            shell = subprocess.Popen(
                [
                    "ip",
                    "netns",
                    "exec",
                    f"{self.name}-a",
                    "bash",
                    "-euxo",
                    "pipefail",
                    "-c",
                    script,
                ],
                cwd=self.folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            try:
                with suppress(subprocess.TimeoutExpired):
                    shell.wait(PATIENCE)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
            if shell.wait() == 0:
                return None
            output.seek(0)
            return "".join(output.readlines()[-30:])


def furnish(folder: Path, build: Path) -> None:
    """Makes a folder look like a checkout after a build, with a file to send and an MPI job."""
    for name, target in [
        ("target/release", build),
        ("harness/scenarios", ROOT / "harness/scenarios"),
    ]:
        (folder / name).parent.mkdir()
        (folder / name).symlink_to(target)
    (folder / "original.tar").write_bytes(os.urandom(3 << 20))
    (folder / "hosts").write_text("localhost slots=4\n")
    subprocess.run(["/usr/bin/mpicc", "-o", folder / "jobs", ROOT / "tests/mpi/jobs.c"], check=True)
    (folder / "program").write_text("#!/bin/sh\nexec ./jobs all_to_all\n")
    (folder / "program").chmod(0o755)


@contextmanager
def two_hosts(build: Path) -> Iterator[Hosts]:
    """They are removed afterwards. `build` has the command and the provider."""
    name = f"rerail-docs-{os.getpid()}"
    network: list[str | Path] = [ROOT / "tests/network.sh", name]
    with tempfile.TemporaryDirectory() as folder:
        furnish(Path(folder), build)
        try:
            subprocess.run([*network, "create"], check=True)
            for host, number in [("a", 1), ("b", 2)]:
                for rail in (0, 1):
                    address = ["address", "add", f"10.0.{rail}.{number}/24", "dev", f"rail{rail}"]
                    subprocess.run(["ip", "-n", f"{name}-{host}", *address], check=True)
            yield Hosts(name, Path(folder))
        finally:
            subprocess.run([*network, "remove"], check=True)
