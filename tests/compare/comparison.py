"""What the comparisons share: their options, their tables and their exit status."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# The user's own settings must not reach a measurement.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("RERAIL_")}


class MeasurementError(Exception):
    """A figure could not be taken. A figure that misses its target is not an error."""


def parser(description: str | None, runs: int) -> argparse.ArgumentParser:
    """The options that every comparison has."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument(
        "--rerail",
        type=Path,
        default=ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/rerail",
        help="the command to measure (default: the release build)",
    )
    options.add_argument(
        "--runs", type=positive, default=runs, help=f"runs of each contender (default: {runs})"
    )
    return options


def positive(text: str) -> int:
    """Parses a count."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def output_of(*command: str | Path) -> str:
    """Runs a command that must succeed."""
    done = subprocess.run(
        command, capture_output=True, text=True, env=ENVIRONMENT, timeout=600, check=False
    )
    if done.returncode != 0:
        raise MeasurementError(f"{command[0]} ended with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def spread(values: Sequence[float], digits: int) -> str:
    """The median, and then the lowest and the highest."""
    median, lowest, highest = (
        f"{value:.{digits}f}" for value in (statistics.median(values), min(values), max(values))
    )
    return f"{median} ({lowest}-{highest})" if len(values) > 1 else median


def verdict(met: bool) -> str:
    """The word for a target."""
    return "met" if met else "MISSED"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints rows in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())


def run(main: Callable[[], None]) -> None:
    """Runs a comparison so that it cleans up on a signal, and exits 1 if it could not measure."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (MeasurementError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted")
