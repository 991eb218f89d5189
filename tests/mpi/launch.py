"""The Open MPI under test, and the flags that docs/mpi.md gives for it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from job import Command, output_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# There may be more ranks than cores.
CROWDED = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
OVER_RERAIL = "--mca pml cm --mca mtl ofi --mca btl self"


@dataclass(frozen=True)
class Setup:
    """What the tests run with."""

    prefix: Path
    provider: Path
    # Where the test programs are built.
    build: Path
    # For the suites that need only one host.
    rails: str
    full: bool

    @cached_property
    def version(self) -> str:
        """Open MPI's, as in 4.1.4."""
        text = output_of([self.prefix / "bin/mpirun", "--version"])
        return str(re.findall(r"\d+\.\d+\.\d+", text)[0])

    @property
    def is_4(self) -> bool:
        """Version 5 has another launcher, and other names for some settings."""
        return self.version.startswith("4.")

    def variables(self, rails: str | None = None) -> dict[str, str]:
        """What a process that uses the provider is given."""
        variables = {
            "FI_PROVIDER_PATH": str(self.provider),
            "RERAIL_RAILS": rails or self.rails,
            "RERAIL_LOG": "info,rerail::totals=debug",
        }
        # Open MPI 5 and libfabric 2 run programs that were built for Debian's.
        if self.prefix != Path("/usr"):
            variables["LD_LIBRARY_PATH"] = str(self.prefix / "lib")
        return variables

    def mpirun(self, ranks: int, rails: str | None = None, device: str = "lo") -> Command:
        """A command up to its choice of transport. The launcher's own traffic uses `device`."""
        exports = [
            word for pair in self.variables(rails).items() for word in ("-x", "=".join(pair))
        ]
        # Version 5 refuses loopback. Within one host its launcher has nobody to send to.
        named = self.is_4 or device != "lo"
        launcher = self.launcher_setting("oob_tcp_if_include", device) if named else []
        mpirun = self.prefix / "bin/mpirun"
        return [mpirun, "-np", str(ranks), *CROWDED.split(), *launcher, *exports]

    def launcher_setting(self, name: str, value: str) -> Command:
        """The flags for a setting of the launcher, rather than of the ranks."""
        return ["--mca" if self.is_4 else "--prtemca", name, value]

    def over_rerail(self) -> Command:
        """The flags that choose the provider."""
        setting = "mtl_ofi_provider_include" if self.is_4 else "opal_common_ofi_provider_include"
        return [*OVER_RERAIL.split(), "--mca", setting, "rerail"]

    def on_one_host(self, ranks: int, program: Command) -> Command:
        """A whole command."""
        return [*self.mpirun(ranks), *self.over_rerail(), *program]

    def compile(self) -> None:
        """Builds the test programs, against the system's Open MPI and libfabric."""
        flags = ["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]
        cases = sorted((ROOT / "bindings/libfabric/tests").glob("*.c"))
        output_of(["cc", *flags, self.build / "cases", *cases, "-lfabric"])
        for name in ("rules", "jobs"):
            output_of(["/usr/bin/mpicc", *flags, self.build / name, HERE / f"{name}.c"])
