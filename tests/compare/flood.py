"""Plain TCP on several rails at once, as fast as they carry it.

    flood.py sink PORT CONNECTIONS
    flood.py source PORT IP...

The sink prints the bytes a second of all connections together, in the median interval, and ends.
That ends the source.
"""

import select
import socket
import statistics
import sys
import time
from contextlib import suppress

INTERVAL, WARM_UP_INTERVALS, INTERVALS = 0.2, 2, 5
BUFFER = bytearray(1 << 20)


def rate_in_interval(connections: list[socket.socket]) -> float:
    """Reads for one interval."""
    start, received = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < INTERVAL:
        for connection in select.select(connections, [], [], INTERVAL)[0]:
            if not (length := connection.recv_into(BUFFER)):
                sys.exit("the source ended early")
            received += length
    return received / elapsed


def sink(port: int, count: int) -> None:
    """Measures and prints."""
    with socket.create_server(("", port)) as listener:
        connections = [listener.accept()[0] for _ in range(count)]
    rates = [rate_in_interval(connections) for _ in range(WARM_UP_INTERVALS + INTERVALS)]
    print(statistics.median(rates[WARM_UP_INTERVALS:]))


def source(port: int, addresses: list[str]) -> None:
    """Keeps every connection full."""
    connections = [socket.create_connection((address, port)) for address in addresses]
    with suppress(ConnectionError):
        while True:
            for connection in select.select([], connections, [])[1]:
                with suppress(BlockingIOError):
                    connection.send(BUFFER, socket.MSG_DONTWAIT)


if __name__ == "__main__":
    if sys.argv[1] == "sink":
        sink(int(sys.argv[2]), int(sys.argv[3]))
    else:
        source(int(sys.argv[2]), sys.argv[3:])
