"""Tests the libfabric provider, alone and under Open MPI.

fabric   fi_info, fi_pingpong and the cases in bindings/libfabric/tests
others   NetPIPE, HPC Challenge and mpi4py
rules    MPI's point-to-point rules
jobs     sixteen ranks, a killed rank, a sender that computes, floods
cuts     the programs of `others` while rails are cut; needs root
ranks    many ranks: their frames, their descriptors, and their log through cuts; needs root
verbs    a job through cuts in the Soft-RoCE guest; needs a provider with the feature verbs
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import many_ranks
import one_host
import soft_roce
import two_hosts
from job import FailedError, SkippedError
from launch import ROOT, Setup

SUITES = {
    "fabric": one_host.fabric,
    "others": one_host.others,
    "rules": one_host.rules,
    "jobs": one_host.jobs,
    "cuts": two_hosts.cuts,
    "ranks": many_ranks.ranks,
    "verbs": soft_roce.verbs,
}


def arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SUITE[/TEST]", help="the starts of names (default: all)")
    add("--full", action="store_true", help="run everything at its full size")
    add(
        "--provider",
        type=Path,
        default=ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug",
        help="the folder of librerail_fi.so (default: the debug build's)",
    )
    add("--open-mpi", type=Path, default=Path("/usr"), help="its prefix (default: /usr)")
    add("--rails", default="tcp:127.0.0.1,tcp:127.0.0.2", help="the rails within one host")
    options = parser.parse_args()
    if not (options.provider / "librerail_fi.so").exists():
        parser.error(f"{options.provider} has no librerail_fi.so: cargo build -p rerail-provider")
    return options


def run_all(setup: Setup, names: list[str]) -> int:
    """Runs the tests that are named, and gives the exit status."""
    words = []
    for suite, tests in SUITES.items():
        for name, test in tests(setup):
            if not f"{suite}/{name}".startswith(tuple(names or [""])):
                continue
            began, word, detail = time.monotonic(), "passed", ""
            try:
                test()
            except SkippedError as reason:
                word, detail = "skipped", f": {reason}"
            except FailedError as error:
                word, detail = "FAILED", "\n".join([f": {error}", *getattr(error, "__notes__", [])])
            print(f"{word:7} {time.monotonic() - began:5.1f} s  {suite}/{name}{detail}", flush=True)
            words.append(word)
    counts = ", ".join(f"{words.count(word)} {word.lower()}" for word in sorted(set(words)))
    print(f"Open MPI {setup.version}, {setup.rails}: {counts or 'no test has such a name'}")
    return 2 if not words else int("FAILED" in words)


def main() -> None:
    """Cleans up on a signal too."""
    options = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="rerail-mpi-") as build:
            prefix, provider = options.open_mpi.resolve(), options.provider.resolve()
            setup = Setup(prefix, provider, Path(build), options.rails, options.full)
            setup.compile()
            sys.exit(run_all(setup, options.names))
    except (FailedError, OSError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt:
        sys.exit("error: interrupted")


if __name__ == "__main__":
    main()
