"""One end of the steady stream that `parts/stall.py` cuts. It is the same for every transport.

    pump.py feed|drain mptcp IP PORT
    pump.py feed|drain pipe COMMAND...

`feed` writes 50 MB/s until its standard input closes. `drain` reads to the end, and notes each
gap between reads. Each prints one line when the stream starts, and one of JSON when it ends.
"""

import json
import os
import select
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

PIECE = 50_000
INTERVAL = 0.001
SHORTEST_GAP = 2 * INTERVAL


@contextmanager
def mptcp(feeding: bool, ip: str, port: str) -> Iterator[int]:
    """The descriptor of an MPTCP connection. The end that drains listens."""
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP) as end:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if feeding:
            end.connect((ip, int(port)))
            yield end.fileno()
        else:
            # Further subflows come to the listener too, at its other address.
            end.bind(("0.0.0.0", int(port)))
            end.listen()
            with end.accept()[0] as connection:
                yield connection.fileno()


@contextmanager
def pipe(feeding: bool, *command: str) -> Iterator[int]:
    """The descriptor of a pipe to or from a command, which must succeed."""
    stdin, stdout = (subprocess.PIPE, subprocess.DEVNULL) if feeding else (None, subprocess.PIPE)
    with subprocess.Popen(command, stdin=stdin, stdout=stdout) as process:
        end = process.stdin or process.stdout
        assert end is not None
        yield end.fileno()
    if process.returncode != 0:
        sys.exit(f"{command[0]} ended with {process.returncode}")


def feed(descriptor: int) -> dict[str, object]:
    """A piece that is late is not made up for, so no burst follows a stall."""
    noise, length, crc = os.urandom(PIECE - 8), 0, 0
    print("started", flush=True)
    due = time.monotonic()
    with open(descriptor, "wb", closefd=False) as stream:
        while not select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
            piece = length.to_bytes(8, "little") + noise
            stream.write(piece)
            stream.flush()
            length, crc = length + len(piece), zlib.crc32(piece, crc)
            due = max(due + INTERVAL, time.monotonic())
    return {"stream": [length, crc]}


def drain(descriptor: int) -> dict[str, object]:
    """Each gap is its start and its end, on the monotonic clock."""
    gaps, length, crc, last = [], 0, 0, time.monotonic()
    while piece := os.read(descriptor, 1 << 16):
        now = time.monotonic()
        if length == 0:
            print("started", flush=True)
        elif now - last >= SHORTEST_GAP:
            gaps.append((last, now))
        length, crc, last = length + len(piece), zlib.crc32(piece, crc), now
    return {"stream": [length, crc], "gaps": gaps}


def main() -> None:
    """Runs one end."""
    role, transport, *arguments = sys.argv[1:]
    feeding = role == "feed"
    opened = mptcp(feeding, *arguments) if transport == "mptcp" else pipe(feeding, *arguments)
    with opened as descriptor:
        result = feed(descriptor) if feeding else drain(descriptor)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
