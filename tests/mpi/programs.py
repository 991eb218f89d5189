"""MPI programs, and how each says that its own checks passed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from job import Command, Job, require
from launch import Setup

# HPC Challenge reads one value from each line of its input, after two lines of title: where the
# output goes; one matrix, block size and 2 x 2 grid; the bound on residuals; one of each variant
# of HPL; and no further sizes for PTRANS.
HPCC_INPUT = (
    "- - HPL.out 8 1 {order} 1 80 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0"
)


@dataclass(frozen=True)
class Program:
    """A command for `ranks` ranks. `check` gets its job and its output, after a successful end."""

    name: str
    ranks: int
    command: Command
    check: Callable[[Job, str], None]
    files: Mapping[str, str] = field(default_factory=dict)

    def finish(self, job: Job) -> None:
        """Waits for the job, which must pass, and must have gone through the provider."""
        self.check(job, job.succeed())
        require(job.totals("sent"), "it did not use the provider")
        require("may not have been delivered" not in job.read("log"), "a close left sends behind")


def ours(setup: Setup, program: str, case: str, ranks: int = 2) -> Program:
    """A case of rules.c or jobs.c."""

    def check(_: Job, output: str) -> None:
        require(output.endswith("passed\n"), "it did not say that it passed")
        require(f"Open MPI v{setup.version}," in output, "it ran on another Open MPI")

    return Program(case, ranks, [setup.build / program, case], check)


def netpipe(smallest: int, largest: int, repeats: int) -> Program:
    """NetPIPE in its integrity mode."""

    def check(job: Job, output: str) -> None:
        text = output + job.read("log")
        sizes = [int(size) for size in re.findall(r"(\d+) bytes +\d+ times", text)]
        require(sizes and max(sizes) > largest // 2, "it did not reach its largest size")
        require(text.count("Integrity check passed") == len(sizes), "a check did not pass")

    options = f"-i -l {smallest} -u {largest} -n {repeats} -o np.out"
    return Program("netpipe", 2, ["NPopenmpi", *options.split()], check)


def hpcc(order: int) -> Program:
    """HPC Challenge with a matrix of this order."""

    def check(job: Job, _: str) -> None:
        report = job.read("hpccoutf.txt")
        summary = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
        require(summary.get("Success") == "1", "it did not report success")
        require(summary["CommWorldProcs"] == "4" and summary["HPL_N"] == str(order), "wrong size")
        require("PASSED" in report and "FAILED" not in report, "a residual check failed")
        for name in ("MPIRandomAccess_Errors", "MPIRandomAccess_LCG_Errors", "PTRANS_residual"):
            require(float(summary[name]) == 0, f"{name} is {summary[name]}")
        require(float(summary["MPIFFT_maxErr"]) < 1e-12, "the FFT is wrong")

    files = {"hpccinf.txt": HPCC_INPUT.format(order=order).replace(" ", "\n") + "\n"}
    return Program("hpcc", 4, ["hpcc"], check, files)


def mpi4py(setup: Setup, benchmark: str, ranks: int, says: str, options: str = "") -> Program:
    """One of mpi4py's benchmarks. It asks for MPI_THREAD_MULTIPLE."""

    def check(job: Job, output: str) -> None:
        require(says in output, f"it did not say {says!r}")
        require("does not match" not in job.read("log"), "it received something else")

    python = setup.prefix / "bin/python3"
    command: Command = [python, "-m", "mpi4py.bench", benchmark, *options.split()]
    return Program(f"mpi4py_{benchmark}", ranks, command, check)


def ring(setup: Setup, ranks: int, loops: int) -> Program:
    """mpi4py's ring, with messages of 1 MiB."""
    says = f"({ranks} processes, 1048576 bytes)"
    return mpi4py(setup, "ringtest", ranks, says, f"-n 1048576 -l {loops}")
