"""Holds the README and docs/ to the code. It needs root. docs/testing.md says what is checked."""

import argparse
import sys
from pathlib import Path

from blocks import check_blocks, check_table
from hosts import two_hosts
from links import check_links, check_mentions
from options import check_flags, check_variables
from pages import manual


def main() -> int:
    """Prints every problem, and fails if there is one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with rerail and librerail_fi.so")
    build = parser.parse_args().build.resolve()

    pages = manual()
    problems = [
        *check_links(pages),
        *check_mentions(pages),
        *check_flags(build / "rerail"),
        *check_variables({page.name: page.text for page in pages}),
        *check_table(pages),
    ]
    with two_hosts(build) as hosts:
        for page in pages:
            problems += check_blocks(page, hosts)
    print(*problems, f"{len(pages)} pages, {len(problems)} problems", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
