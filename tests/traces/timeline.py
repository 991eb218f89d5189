#!/usr/bin/env python3
"""Tests what `rerail view` makes: the page in headless Chromium, and the export by Perfetto's
own schema.

    RERAIL=target/release/rerail tests/traces/timeline.py

With PICTURE=FILE it also saves the picture that the README shows.
"""

import collections
import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
import zlib
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as schema  # type: ignore
from playwright.sync_api import Browser, Page, expect, sync_playwright

RERAIL = os.environ.get("RERAIL", "rerail")
# The simulator ends each run with an empty message each way.
CUT = Path(__file__).with_name("picture.toml")
MANY = """version = 1
traffic = { size = 8, count = 150000, copied = true }
fault = { kind = "reset", after = "1 MiB" }
"""

# How many pixels of the lanes have a colour of the page's palette.
PIXELS = """name => {
  const probe = new OffscreenCanvas(1, 1).getContext("2d");
  probe.fillStyle = getComputedStyle(document.body).getPropertyValue(`--${name}`);
  probe.fillRect(0, 0, 1, 1);
  const wanted = probe.getImageData(0, 0, 1, 1).data, lanes = document.getElementById("lanes");
  const { data } = lanes.getContext("2d").getImageData(0, 0, lanes.width, lanes.height);
  const found = [];
  for (let i = 0; i < data.length; i += 4) {
    if (data[i + 3] > 200 && [0, 1, 2].every((c) => Math.abs(data[i + c] - wanted[c]) < 4)) {
      found.push([(i / 4) % lanes.width, Math.floor(i / 4 / lanes.width)]);
    }
  }
  return found;
}"""


def rerail(*arguments: str | Path, **variables: str) -> str:
    environment = {**os.environ, "RERAIL_LOG": "error", **variables}
    command = [RERAIL, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def settle(page: Page) -> list[int]:
    """Waits until it has drawn. Returns the times in view, and the chosen message."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return [int(part) for part in (page.get_attribute("#lanes", "data-view") or "").split(",")]


def click_on(page: Page, colour: str) -> None:
    pixels, box = page.evaluate(PIXELS, colour), page.locator("#lanes").bounding_box()
    assert pixels and box, f"nothing is drawn in the colour {colour}"
    x, y = pixels[-1]
    page.mouse.click(box["x"] + x - 1, box["y"] + y)


def rewrite(trace: Path, old: bytes, new: bytes) -> None:
    """Replaces some bytes in each block of a trace, and mends its checksum."""
    data, at = bytearray(trace.read_bytes().replace(old, new)), 0
    while at < len(data):
        size = 0 if data[at] == 0x89 else int.from_bytes(data[at + 1 : at + 3], "little")
        if size:
            data[at + 4 : at + 8] = zlib.crc32(data[at + 8 : at + 8 + size]).to_bytes(4, "little")
        at += 8 + size
    trace.write_bytes(data)


class Timeline(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def simulate(self, scenario: Path) -> Path:
        rerail("sim", scenario, "--trace", self.folder / "run.trace")
        return self.folder / "run.trace"

    def open(self, *arguments: str | Path) -> Page:
        """The page must raise no error, and load nothing but itself."""
        file = self.folder / "page.html"
        rerail("view", *arguments, "-o", file)
        page = self.browser.new_page(viewport={"width": 1240, "height": 540}, offline=True)
        trouble: list[object] = []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda line: trouble.append(line.text) if line.type == "error" else None)
        page.on("request", lambda it: trouble.append(it.url) if it.url != file.as_uri() else None)
        self.addCleanup(page.close)
        self.addCleanup(self.assertEqual, trouble, [])
        page.set_default_timeout(120_000)
        page.goto(file.as_uri())
        page.wait_for_selector("#lanes[data-view]")
        return page

    def test_a_cut_shows_its_fault_states_restarts_and_frames_sent_again(self) -> None:
        page = self.open(self.simulate(CUT))
        expect(page.locator("#summary")).to_contain_text("2 ends · 46 messages")
        for text in ("fault: Hole", "restart: it moved nothing", "leaves again", "back in use"):
            expect(page.locator("#incidents")).to_contain_text(text)
        page.evaluate("location.hash = '0,92000000,0'")
        page.wait_for_selector("#lanes[data-view^='0,92000000']")
        for colour in ("out", "in", "again", "fault", "Carrying", "Stalled", "Dialling"):
            self.assertGreater(len(page.evaluate(PIXELS, colour)), 20, colour)

        click_on(page, "again")
        life = page.inner_text("#life")
        steps = ["send starts", "envelope leaves", "envelope arrives", "matched"]
        places = [life.index(step) for step in [*steps, "receive completes", "send completes"]]
        self.assertEqual(places, sorted(places))
        self.assertIn("leaves again", life)
        self.assertIn("peer 0 → peer 1", life)
        settle(page)
        self.assertGreater(len(page.evaluate(PIXELS, "chosen")), 20)
        if "PICTURE" in os.environ:
            page.mouse.move(0, 0)
            page.screenshot(path=os.environ["PICTURE"])
        page.keyboard.press("Escape")
        expect(page.locator("#life")).to_be_hidden()

    def test_the_view_follows_the_wheel_a_drag_and_the_keys(self) -> None:
        page = self.open(self.simulate(CUT))
        start, end, _ = settle(page)
        page.mouse.move(600, 250)
        page.mouse.wheel(0, -600)
        page.wait_for_selector(f"#lanes:not([data-view^='{start},{end},'])")
        left, right, _ = settle(page)
        self.assertLess(right - left, (end - start) / 4)
        page.mouse.down()
        page.mouse.move(400, 250, steps=3)
        page.mouse.up()
        moved = settle(page)
        self.assertGreater(moved[0], left)
        self.assertAlmostEqual(moved[1] - moved[0], right - left, delta=2)
        page.keyboard.press("0")
        self.assertEqual(settle(page), [start, end, 0])

    def test_a_window_keeps_only_its_own_events(self) -> None:
        page = self.open(self.simulate(CUT), "--from", "0.07", "--to", "0.08")
        self.assertEqual(settle(page), [70_000_000, 80_000_000, 0])
        expect(page.locator("#summary")).to_contain_text("0 restarts")
        self.assertTrue(page.evaluate(PIXELS, "Carrying"))

    def test_real_ends_are_joined_even_if_a_clock_is_wrong(self) -> None:
        rerail("demo", RERAIL_TRACE=str(self.folder / "demo"))
        receiver, sender = sorted((self.folder / "demo").iterdir(), key=lambda it: len(it.name))[
            ::-1
        ]
        page = self.open(sender)
        click_on(page, "out")
        expect(page.locator("#life")).to_contain_text("send completes")
        expect(page.locator("#life")).not_to_contain_text("matched")

        def varint(number: int) -> bytes:
            return bytes(number >> bit & 127 | (bit < 56) << 7 for bit in range(0, 63, 7))

        lines = map(json.loads, rerail("replay", "--recorded", "--json", receiver).splitlines())
        for origin in {line.get("note", {}).get("origin") for line in lines} - {None}:
            rewrite(receiver, varint(origin), varint(origin - 5 * 10**9))
        page = self.open(sender, receiver)
        expect(page.locator("#warnings")).to_contain_text("its clock was wrong")
        click_on(page, "out")
        life = page.inner_text("#life")
        self.assertLess(life.index("send starts"), life.index("receive completes"))

    def test_text_from_a_trace_stays_text(self) -> None:
        trace = self.simulate(CUT)
        rewrite(trace, b"Hole(Both)", b"</script><")
        rewrite(trace, b"peer 0", b"<img/>")
        page = self.open(trace)
        expect(page.locator("#incidents")).to_contain_text("fault: </script><")
        expect(page.locator("#incidents")).to_contain_text("<img/>")
        expect(page.locator("img")).to_have_count(0)

    def test_a_million_events_can_be_zoomed_and_clicked(self) -> None:
        (self.folder / "many.toml").write_text(MANY)
        page = self.open(self.simulate(self.folder / "many.toml"))
        summary = page.inner_text("#summary").split(" · ")
        self.assertEqual(summary[1], "150,002 messages")
        self.assertGreater(int(summary[2].split()[0].replace(",", "")), 1_000_000)
        began = time.monotonic()
        page.reload()
        page.wait_for_selector("#lanes[data-view]")
        loaded = time.monotonic()
        for key in "+-" * 10:
            page.keyboard.press(key)
            settle(page)
        zoomed = time.monotonic()
        click_on(page, "in")
        expect(page.locator("#life")).to_contain_text("receive completes")
        expect(page.locator("#life li")).to_have_count(7)
        size = (self.folder / "page.html").stat().st_size / 1e6
        print(
            f"{size:.1f} MB, {loaded - began:.1f} s to load, {(zoomed - loaded) * 50:.0f} ms a zoom"
        )

    def test_the_export_is_a_perfetto_trace_with_every_message(self) -> None:
        file = self.folder / "run.pftrace"
        rerail("view", self.simulate(CUT), "-o", file)
        trace: Any = schema.Trace.FromString(file.read_bytes())
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        self.assertEqual(trace.ByteSize(), size)
        tracks: dict[int, Any] = {}
        depths = collections.Counter[int]()
        begun = collections.Counter[str]()
        flows = collections.Counter[int]()
        sent = 0
        for packet in trace.packet:
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                self.assertTrue(not track.parent_uuid or track.parent_uuid in tracks)
                tracks[track.uuid] = track
                continue
            event = packet.track_event
            track = tracks[event.track_uuid]
            self.assertEqual(track.HasField("counter"), event.type == event.TYPE_COUNTER)
            begins = event.type == event.TYPE_SLICE_BEGIN
            depths[track.uuid] += begins - (event.type == event.TYPE_SLICE_END)
            self.assertIn(depths[track.uuid], (0, 1))
            begun[track.name] += begins
            flows.update(event.flow_ids)
            sent += event.counter_value // 1000 if track.name == "in, B/s" else 0
        self.assertEqual((begun["sends"], begun["receives"], begun["faults"]), (46, 46, 1))
        self.assertEqual((sum(depths.values()), len(flows), sent), (0, 46, 44 << 21))
        self.assertGreaterEqual(min(flows.values()), 2)


if __name__ == "__main__":
    unittest.main()
