"""Processes that are watched, and always ended."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

Command = Sequence[str | Path]

# Long enough for a loaded machine. Only a hang waits for it.
PATIENCE = 300.0

# The user's own settings must not reach a test.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("RERAIL_", "FI_", "OMPI_MCA_"))
}


class FailedError(Exception):
    """The test did not pass."""


class SkippedError(Exception):
    """The test cannot run here."""


def require(holds: object, problem: str) -> None:
    """Fails the test unless the condition holds."""
    if not holds:
        raise FailedError(problem)


class Job:
    """A command that runs in an empty folder of its own, with its output kept."""

    def __init__(
        self,
        command: Command,
        variables: Mapping[str, str] | None = None,
        files: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="rerail-mpi-"))
        for name, text in (files or {}).items():
            (self.folder / name).write_text(text)
        # In separate files, so that a log line never splits a line of results.
        with (self.folder / "out").open("w") as out, (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env={**ENVIRONMENT, "TMPDIR": str(self.folder), **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, FailedError):
            lines = self.read("out").splitlines()[-15:] + self.read("log").splitlines()[-40:]
            error.add_note("\n".join(lines))
        if not self.has_ended():
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
        for process in self.survivors():
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def read(self, name: str) -> str:
        """A file in its folder. Its output is `out`, and its errors `log`."""
        return (self.folder / name).read_text(errors="replace")

    def has_ended(self) -> bool:
        """Whether the first process has."""
        return self.process.poll() is not None

    def survivors(self) -> list[int]:
        """Its processes that still run. Launchers leave the session, so the folder tells."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink() == self.folder:
                    found.append(int(process.name))
        return found

    def runs_until(self, done: Callable[[], object], what: str, patience: float = PATIENCE) -> bool:
        """Waits for a condition. False means that the job ended first."""
        deadline = time.monotonic() + patience
        while not self.has_ended():
            if done():
                return True
            require(time.monotonic() < deadline, f"waited {patience:.0f} s for {what}")
            time.sleep(0.01)
        return False

    def await_file(self, name: str) -> None:
        """Waits for the job to make a file."""
        path = self.folder / name
        require(self.runs_until(path.exists, f"the file {name}") or path.exists(), "it ended early")

    def status(self, patience: float = PATIENCE) -> int:
        """Waits for its end."""
        self.runs_until(lambda: False, "its end", patience)
        return self.process.returncode

    def succeed(self) -> str:
        """Waits for its end, which must be a success, and gives its output."""
        require(self.status() == 0, f"it ended with status {self.process.returncode}")
        return self.read("out")

    def totals(self, counter: str) -> Counter[str]:
        """One of the counters that each endpoint logs as it closes, summed by rail."""
        sums: Counter[str] = Counter()
        for rail, count in re.findall(rf'totals rail="(.*?)".* {counter}=(\d+)', self.read("log")):
            sums[rail] += int(count)
        return sums


def output_of(command: Command, variables: Mapping[str, str] | None = None) -> str:
    """Runs a command that must succeed."""
    with Job(command, variables) as job:
        return job.succeed()
