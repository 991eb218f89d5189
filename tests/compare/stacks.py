"""The MPI stacks, and the flags that put each on a transport."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from comparison import HERE
from processes import Command, output_of
from speed import Transport

UCX_TRANSPORTS: dict[Transport, str] = {"TCP": "tcp,self", "shared memory": "posix,cma,self"}


def ucx_variables(transport: Transport, device: str = "lo") -> list[str]:
    """What keeps UCX on one transport and device."""
    return [f"UCX_TLS={UCX_TRANSPORTS[transport]}", f"UCX_NET_DEVICES={device}"]


def ucx_version(prefix: Path) -> str:
    """As in 1.13."""
    return version_in(output_of(prefix / "bin/ucx_info", "-v"))


def version_in(text: str) -> str:
    """The first two numbers of the first version."""
    return str(re.findall(r"(\d+\.\d+)\.\d", text)[0])


@cache
def compiled(name: str, folder: Path, *compiler: str | Path) -> Path:
    """Builds one of the C programs here, once."""
    folder.mkdir(exist_ok=True)
    output_of(*compiler, "-O2", "-Wall", "-Wextra", "-o", folder / name, HERE / f"{name}.c")
    return folder / name


def mca(**settings: str) -> list[str]:
    """Open MPI's flags for settings of the ranks."""
    return [word for pair in settings.items() for word in ("--mca", *pair)]


def exported(*variables: str) -> list[str]:
    """Open MPI's flags for variables of the ranks."""
    return [word for variable in variables for word in ("-x", variable)]


@dataclass(frozen=True)
class Stack:
    """An installed MPI."""

    prefix: Path
    # Where its programs are built.
    folder: Path

    def program(self, name: str) -> Path:
        """Built with the system's compiler, as the one that built the stack may be absent."""
        mpicc = ["env", "OMPI_CC=cc", "MPICH_CC=cc", str(self.prefix / "bin/mpicc")]
        return compiled(name, self.folder, *mpicc, f"-Wl,-rpath,{self.prefix / 'lib'}")


class OpenMpi(Stack):
    """Version 4 or 5."""

    MARK = "bin/ompi_info"

    @cached_property
    def components(self) -> str:
        """What `ompi_info` lists."""
        return output_of(self.prefix / self.MARK)

    @cached_property
    def name(self) -> str:
        """With its version."""
        return f"Open MPI {version_in(self.components.partition('Open MPI:')[2])}"

    @property
    def is_4(self) -> bool:
        """Version 5 has another launcher, and other names for some settings."""
        return self.name.startswith("Open MPI 4.")

    def launcher_setting(self, name: str, value: str | Path) -> Command:
        """The flags for a setting of the launcher, rather than of the ranks."""
        return ["--mca" if self.is_4 else "--prtemca", name, value]

    def mpirun(self, ranks: int = 2, device: str = "lo", binding: str = "core") -> Command:
        """A command up to its choice of transport. The launcher's own traffic uses `device`."""
        # Version 5 refuses loopback. Within one host its launcher has nobody to send to.
        named = self.is_4 or device != "lo"
        launcher = self.launcher_setting("oob_tcp_if_include", device) if named else []
        placement = ["-np", str(ranks), "--bind-to", binding]
        return [self.prefix / "bin/mpirun", "--allow-run-as-root", *placement, *launcher]

    def over_ob1(self, transport: Transport, device: str = "lo") -> Command:
        """The flags for Open MPI's own transports."""
        if transport == "TCP":
            return mca(pml="ob1", btl="tcp,self", btl_tcp_if_include=device)
        return mca(pml="ob1", btl="vader,self" if self.is_4 else "sm,self")

    @cached_property
    def name_on_ucx(self) -> str | None:
        """None if it was built without UCX."""
        if "MCA pml: ucx" not in self.components:
            return None
        has_tools = (self.prefix / "bin/ucx_info").exists()
        return f"{self.name} on UCX" + (f" {ucx_version(self.prefix)}" if has_tools else "")

    def over_ucx(self, transport: Transport, device: str = "lo") -> Command:
        """The flags for UCX."""
        settings = mca(pml="ucx", btl="self", pml_ucx_tls="any", pml_ucx_devices="any")
        return [*settings, *exported(*ucx_variables(transport, device))]

    def over_rerail(self, provider: Path, rails: str) -> Command:
        """The flags for the provider in that folder."""
        choice = "mtl_ofi_provider_include" if self.is_4 else "opal_common_ofi_provider_include"
        variables = exported(f"FI_PROVIDER_PATH={provider}", f"RERAIL_RAILS={rails}")
        return [*mca(pml="cm", mtl="ofi", btl="self", **{choice: "rerail"}), *variables]


class Mpich(Stack):
    """With the device ch4 on libfabric."""

    MARK = "bin/mpichversion"

    @cached_property
    def name(self) -> str:
        """With its version."""
        return f"MPICH {version_in(output_of(self.prefix / self.MARK))}"

    @staticmethod
    def variables(transport: Transport, device: str = "lo") -> list[str]:
        """What keeps it on one transport and device."""
        variables = ["MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp", f"FI_TCP_IFACE={device}"]
        return [*variables, f"MPIR_CVAR_NOLOCAL={int(transport == 'TCP')}"]

    def mpirun(self, transport: Transport) -> Command:
        """A command up to its program."""
        launch = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -np 2 -bind-to core"
        return ["env", *self.variables(transport), self.prefix / "bin/mpiexec", *launch.split()]
