"""Tests of how the comparisons run their programs and read their figures."""

import unittest

from processes import MeasurementError, Process, output_of
from speed import BANDWIDTHS, LATENCY

from rdma import figures_in


class Output(unittest.TestCase):
    def test_a_command_goes_on_while_nobody_reads_it(self) -> None:
        with Process("head", "-c", "4000000", "/dev/zero") as server:
            server.child.wait(30)
            self.assertEqual(len(server.finish()), 4_000_000)

    def test_the_awaited_line_is_dropped(self) -> None:
        with Process("sh", "-c", "echo ready; cat") as process:
            process.await_line()
            self.assertEqual(process.finish(b"rest\n"), "rest\n")

    def test_a_command_that_ends_without_its_line_did_not_start(self) -> None:
        with Process("true") as process, self.assertRaisesRegex(MeasurementError, "did not start"):
            process.await_line()

    def test_a_failure_quotes_the_log(self) -> None:
        with self.assertRaisesRegex(MeasurementError, "ended with 3\ncause"):
            output_of("sh", "-c", "echo cause >&2; exit 3")


class Perftest(unittest.TestCase):
    def test_figures_are_read(self) -> None:
        self.assertEqual(figures_in("#, usec\n1, 36.5\n2, 40\n", LATENCY), [36.5, 40])
        it = BANDWIDTHS[0]
        self.assertEqual(figures_in(f" {it.size} 100 2000.00 1000.00 0.1\n", it), [1.048576])

    def test_a_run_without_a_clock_gives_none(self) -> None:
        self.assertEqual(figures_in("#, usec\n1, inf\n2, inf\n", LATENCY), [])
        it = BANDWIDTHS[0]
        self.assertEqual(figures_in(f" {it.size} 100 0.00 0.00 0.0\n", it), [])
