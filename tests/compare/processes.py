"""Processes that are watched, and always ended."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

Command = Sequence[str | Path]

# Long enough for a loaded machine. Only a hang waits for it.
PATIENCE = 300.0

# The user's own settings must not reach a measurement.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("RERAIL_", "FI_", "OMPI_MCA_", "UCX_", "MPIR_CVAR_"))
} | {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}


class MeasurementError(Exception):
    """A figure could not be taken. A figure that misses its goal is not an error."""


def text_of(file: IO[bytes]) -> str:
    """What a command has written so far. The file's position, which it shares, does not move."""
    descriptor = file.fileno()
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


class Process:
    """A running command. Leaving its `with` block ends whatever is left of it."""

    def __init__(self, *command: str | Path) -> None:
        self.name = " ".join(map(str, command))
        # Files, because a pipe that nobody reads yet would fill and stop the command.
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.dropped = 0
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.errors,
            bufsize=0,
            env=ENVIRONMENT,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.output, self.errors, self.child:
            # A launcher's ranks leave the group, so it gets the time to end them.
            self.child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.child.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)

    def log(self) -> str:
        """What it has written to standard error."""
        return text_of(self.errors)

    def failure(self, problem: str) -> MeasurementError:
        """An error that quotes the end of its log."""
        lines = [f"`{self.name}` {problem}", *self.log().splitlines()[-20:]]
        return MeasurementError("\n".join(lines))

    def printed(self) -> str:
        """Its output so far, less the lines that were dropped."""
        return text_of(self.output)[self.dropped :]

    def await_line(self) -> None:
        """Waits until it prints a line, which is dropped."""
        seconds_until(lambda: "\n" in self.printed() or self.child.poll() is not None, PATIENCE)
        line, newline, _ = self.printed().partition("\n")
        if not newline:
            raise self.failure("did not start")
        self.dropped += len(line + newline)

    def await_listener(self, port: int) -> None:
        """Waits until a TCP port listens in its namespace. Connecting could use the server up."""

        def listens() -> bool:
            if self.child.poll() is not None:
                raise self.failure("ended before it listened")
            tables = Path(f"/proc/{self.child.pid}/net").glob("tcp*")
            rows = (row.split() for table in tables for row in table.read_text().splitlines())
            return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

        require(f"`{self.name}` listens", listens)

    def finish(self, last_input: bytes = b"") -> str:
        """Closes its input, waits for it to succeed, and returns the rest of its output."""
        try:
            self.child.communicate(last_input, PATIENCE)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end within {PATIENCE:g} s") from None
        if self.child.returncode != 0:
            raise self.failure(f"ended with {self.child.returncode}")
        return self.printed()


def output_of(*command: str | Path) -> str:
    """Runs a command that must succeed."""
    with Process(*command) as process:
        return process.finish()


def serve_and_call(server: Command, port: int, client: Command) -> tuple[str, str]:
    """Runs a server, and its client once it listens. Returns their outputs, in that order."""
    with Process(*server) as serving:
        serving.await_listener(port)
        called = output_of(*client)
        return serving.finish(), called


def seconds_until(holds: Callable[[], bool], limit: float) -> float:
    """Infinite if it does not hold within the limit."""
    start = time.monotonic()
    while not holds():
        if time.monotonic() - start > limit:
            return math.inf
        time.sleep(0.005)
    return time.monotonic() - start


def require(what: str, holds: Callable[[], bool]) -> None:
    """Waits for something without which there is nothing to measure."""
    if seconds_until(holds, PATIENCE) == math.inf:
        raise MeasurementError(f"gave up waiting until {what}")


def two_processors() -> tuple[str, str]:
    """Those that `rerail bench` takes: the first allowed, and the first on another core."""

    def core(processor: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else ""

    first, *others = sorted(os.sched_getaffinity(0))
    elsewhere = [other for other in others if core(other) != core(first)]
    return str(first), str([*elsewhere, *others, first][0])
