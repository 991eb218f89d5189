"""What the comparisons share: their options, their turns and their exit status."""

import argparse
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from processes import MeasurementError

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# One run's figures, by the headings of their columns.
Figures = Mapping[str, float]
# Calling it takes one run.
Contender = Callable[[], Figures]
# Every run's figure, by contender and then by column.
Results = dict[str, dict[str, list[float]]]

failures: list[str] = []


def parser(description: str | None, seconds: float) -> argparse.ArgumentParser:
    """The options that every comparison has."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument(
        "--rerail",
        type=Path,
        metavar="PATH",
        default=ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/rerail",
        help="the command to measure (default: the release build)",
    )
    options.add_argument(
        "--runs", type=count, default=5, metavar="N", help="runs of each contender (default: 5)"
    )
    options.add_argument(
        "--seconds",
        type=duration,
        default=seconds,
        metavar="S",
        help=f"time for each speed figure in a run (default: {seconds:g})",
    )
    return options


def count(text: str) -> int:
    """Parses a number of runs."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def duration(text: str) -> float:
    """Parses seconds."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


@contextmanager
def attempt(what: str) -> Iterator[None]:
    """Reports a figure that cannot be taken, and goes on. The exit status will be 1."""
    try:
        yield
    # The last two come from output that is not in the expected form.
    except (MeasurementError, OSError, ValueError, LookupError) as error:
        kind = "" if isinstance(error, MeasurementError) else f"{type(error).__name__}: "
        print(f"error: {what}: {kind}{error}", file=sys.stderr)
        failures.append(what)


def skip(what: str, why: str) -> None:
    """Says that a peer is absent, which is not an error."""
    print(f"Skipped: {what}, as {why}.\n")


def in_turn(title: str, contenders: Mapping[str, Contender], runs: int) -> Results:
    """Runs each contender once and then all again, so that they meet the same noise."""
    results: Results = {name: {} for name in contenders}
    for run in range(runs):
        for name, contender in contenders.items():
            print(f"{title}, run {run + 1} of {runs}: {name}", file=sys.stderr)
            with attempt(f"{title}, {name}"):
                for column, figure in contender().items():
                    results[name].setdefault(column, []).append(figure)
    return results


def run(main: Callable[[], None]) -> None:
    """Runs a comparison so that it cleans up on a signal, and exits 1 if it could not measure."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with attempt("the comparison"):
            main()
    except KeyboardInterrupt:
        sys.exit("error: interrupted")
    if failures:
        sys.exit(f"error: figures are missing from: {'; '.join(dict.fromkeys(failures))}")
