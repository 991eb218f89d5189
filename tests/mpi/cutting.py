"""Cutting and mending a rail under a job, as the kernel's counters see it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from job import Job, output_of

# More than a job can move without both ends going on. No program here has this much under way.
TRAFFIC = 6 << 20


@dataclass(frozen=True)
class Rails:
    """Rails 0 and 1, whose devices' names start with `stem`."""

    stem: str
    cut: Callable[[int, str], None]
    mend: Callable[[int], None]

    def bytes_on(self, job: Job, rail: int) -> int | None:
        """In both directions. None before the job has entered its namespace, and after its end."""
        with suppress(OSError):
            for line in Path(f"/proc/{job.process.pid}/net/dev").read_text().splitlines():
                device, _, counts = line.partition(":")
                if device.strip() == f"{self.stem}{rail}":
                    return int(counts.split()[0]) + int(counts.split()[8])
        return None

    def packets(self, job: Job) -> int:
        """Those on both rails, in both directions."""
        table = Path(f"/proc/{job.process.pid}/net/dev").read_text()
        rows = (line.partition(":")[2].split() for line in table.splitlines() if self.stem in line)
        return sum(int(counts[1]) + int(counts[9]) for counts in rows)

    def uses(self, job: Job, control: str) -> bool:
        """Whether the connections to the other host all have this congestion control."""
        inside = ["nsenter", f"--net=/proc/{job.process.pid}/ns/net"]
        sockets = output_of([*inside, "ss", "-HOtin", "state", "established", "dst", "10.71.0.2"])
        return bool(sockets) and all(control in line.split() for line in sockets.splitlines())

    def carries(self, job: Job, rail: int, when: str, patience: float = 300) -> bool:
        """Waits for traffic on a rail. False means that the job ended first."""
        counts: list[int] = []

        def has_grown() -> bool:
            if (count := self.bytes_on(job, rail)) is not None:
                counts.append(count)
            return bool(counts) and counts[-1] > counts[0] + TRAFFIC

        return job.runs_until(has_grown, f"traffic on rail {rail} {when}", patience)

    def cut_and_mend(self, job: Job, way: str, rail: int, patience: float = 300) -> bool:
        """Cuts a rail that carries traffic, sees the job go on, and sees it return to the rail."""
        if not self.carries(job, rail, "before its cut"):
            return False
        self.cut(rail, way)
        try:
            went_on = self.carries(job, 1 - rail, f"while the other is cut ({way})", patience)
        finally:
            self.mend(rail)
        return went_on and self.carries(job, rail, "after its repair")
