#!/usr/bin/env python3
"""Runs rerail, its peers and the raw floor in turn, and prints Markdown tables.

Each figure is the median of the runs, with the lowest and the highest. A missed goal is not an
error: the exit status is 1 only if a figure could not be taken.
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import comparison
from comparison import attempt, skip
from hosts import level_loopback
from parts import (
    checksums,
    load,
    matching,
    mpi,
    ranks,
    resent,
    scale,
    shm,
    stall,
    striping,
    tcp,
    uneven,
)
from setting import Setting
from stacks import Mpich, OpenMpi

PARTS = {
    part.__name__.removeprefix("parts."): part
    for part in (
        tcp,
        checksums,
        shm,
        matching,
        mpi,
        ranks,
        striping,
        uneven,
        stall,
        load,
        resent,
        scale,
    )
}


def parse() -> argparse.Namespace:
    """Reads the command line, and refuses at once what would fail only after the measuring."""
    summaries = (f"  {name:10}{str(it.__doc__).splitlines()[0]}" for name, it in PARTS.items())
    parser = comparison.parser("\n".join([__doc__, *summaries]), seconds=0.25)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all, or none with --plot")
    add("--provider", type=Path, metavar="DIR", help="its folder (default: the command's)")
    add(
        "--open-mpi",
        type=Path,
        action="append",
        metavar="PREFIX",
        help="an Open MPI, with its UCX; may be repeated (default: /usr)",
    )
    add("--mpich", type=Path, metavar="PREFIX", help="an MPICH (default: none)")
    add(
        "--ranks",
        type=comparison.count,
        action="append",
        metavar="N",
        help="the size of an all-to-all; may be repeated (default: 64 and 128)",
    )
    add("--plot", type=Path, metavar="FILE.svg", help="draw latency and bandwidth against size")
    options = parser.parse_args()

    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"no part is called {unknown[0]}: choose from {', '.join(PARTS)}")
    if not options.rerail.is_file():
        parser.error(f"{options.rerail} is missing: run `cargo build --release`")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"{options.plot.parent} is not a folder")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    return options


def find_open_mpis(prefixes: list[Path], folder: Path) -> list[OpenMpi]:
    """Those that are present."""
    found = []
    for place, prefix in enumerate(prefixes):
        if not (prefix / OpenMpi.MARK).exists():
            skip("Open MPI", f"it is not in {prefix}")
            continue
        found.append(stack := OpenMpi(prefix.resolve(), folder / f"open-mpi-{place}"))
        if not stack.name_on_ucx:
            skip(f"{stack.name} on UCX", "it was built without")
    return found


def find_mpich(prefix: Path | None, folder: Path) -> Mpich | None:
    """If it is present."""
    if prefix and (prefix / Mpich.MARK).exists():
        return Mpich(prefix.resolve(), folder / "mpich")
    skip("MPICH", f"it is not in {prefix}" if prefix else "no --mpich was given")
    return None


def main() -> None:
    """Runs the parts. One that fails does not stop the others."""
    options = parse()
    level_loopback()
    with tempfile.TemporaryDirectory(prefix="rerail-compare-") as name:
        folder = Path(name)
        setting = Setting(
            rerail=options.rerail.resolve(),
            provider_folder=(options.provider or options.rerail.parent).resolve(),
            open_mpis=find_open_mpis(options.open_mpi or [Path("/usr")], folder),
            mpich=find_mpich(options.mpich, folder),
            runs=options.runs,
            seconds=options.seconds,
            ranks=options.ranks or [64, 128],
            folder=folder,
        )
        for part in options.parts or ([] if options.plot else PARTS):
            with attempt(part):
                PARTS[part].run(setting)
        if options.plot:
            # Only this needs matplotlib.
            import plot

            plot.run(setting, options.plot)


if __name__ == "__main__":
    comparison.run(main)
