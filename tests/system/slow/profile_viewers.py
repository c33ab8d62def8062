# SPDX-License-Identifier: GPL-2.0-or-later
"""A real recording in Chromium and in pprof, which take a large download:

./dev test system tests/system/slow/profile_viewers.py

The page and a screenshot stay in the build directory, as flame-graph.html and .png.
"""

import base64
import gzip
import itertools
import json
import re
import subprocess

import pytest
from profile_tool import Recording, report
from pytest import approx

from rig import toolchain
from rig.paths import BUILD, SOURCE

PACKAGES = ["chromium-headless-shell", "fonts-dejavu-core", "golang-1.24-go"]
GO = "/usr/lib/go-1.24/bin/go"
# What the fixture "loads" of test_record.py once recorded.
DATA = SOURCE / "tests/data/recording.pb.gz"
WIDTH, HEIGHT = 1280, 900
# It would end the page's data. As long as the name that it replaces.
HOSTILE = "</script><img src=x>\033;"


class Browser:
    """Chromium, driven through its DevTools pipe."""

    def __init__(self, directory):
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", "chromium-headless-shell"]
        command += ["--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        command += [f"--user-data-dir={directory}", f"--window-size={WIDTH},{HEIGHT}"]
        self._process = subprocess.Popen(
            ["timeout", "900", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._ids = itertools.count()
        self._session = {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Log", "Network", "Page", "Runtime"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _receive(self):
        text = bytearray()
        while (byte := self._process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has gone"
            text += byte
        self.events.append(json.loads(text))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != request["id"]:
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply["result"].get("value")

    def elements(self, selector):
        return self.evaluate(
            f"""[...document.querySelectorAll({json.dumps(selector)})].map((element) => ({{
                ...element.getBoundingClientRect().toJSON(),
                text: element.textContent,
                colour: getComputedStyle(element).backgroundColor,
            }}))"""
        )

    def frames(self, name):
        return self.elements(f".frame[title^={json.dumps(name + ' (')}]")

    def click(self, element):
        place = {"x": element["x"] + element["width"] / 2, "y": element["y"] + 8}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def complaints(self):
        return self.seen("Runtime.exceptionThrown") + self.seen("Log.entryAdded")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """An ordinary one, and one with hostile names."""
    toolchain.install(PACKAGES, "Chromium and pprof")
    directory = tmp_path_factory.mktemp("recordings")
    content = gzip.decompress(DATA.read_bytes())
    (directory / "ordinary.pb").write_bytes(content)
    hostile = content.replace(b"__libc_start_call_main", HOSTILE.encode())
    (directory / "hostile.pb").write_bytes(hostile)
    return Recording(directory / "ordinary.pb"), Recording(directory / "hostile.pb")


@pytest.fixture(scope="module")
def browser(recordings, tmp_path_factory):
    chromium = Browser(tmp_path_factory.mktemp("chromium"))
    yield chromium
    chromium.close()


@pytest.fixture
def page(recordings, browser):
    path = BUILD / "flame-graph.html"
    recordings[0].report("--html", f"--output={path}")
    browser.open(path)
    yield browser
    assert not browser.complaints()
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [
        path.as_uri()
    ]


def widest(frames):
    return max(frames, key=lambda frame: frame["width"])


def test_flame_graph_is_to_scale(recordings, page):
    picture = page.call("Page.captureScreenshot")["data"]
    (BUILD / "flame-graph.png").write_bytes(base64.b64decode(picture))

    (graph,) = page.elements("#graph")
    share = recordings[0].count(";calls_hot(;|$)") / recordings[0].count("")
    assert widest(page.frames("calls_hot"))["width"] == approx(share * graph["width"], abs=1)
    page.click(widest(page.frames("[VM exit]")))
    contexts = ["guest-user", "exit", "host-kernel", "host-user"]
    colours = {page.elements(f".frame.{name}")[0]["colour"] for name in contexts}
    assert len(colours) == len(contexts)


def test_zoom(page):
    (graph,) = page.elements("#graph")
    before = widest(page.frames("calls_cold"))
    page.click(before)
    assert widest(page.frames("calls_cold"))["width"] == approx(graph["width"], abs=1)
    assert widest(page.frames("split"))["width"] == approx(graph["width"], abs=1)
    assert not page.frames("calls_hot")

    page.click(*page.elements("#reset"))
    assert widest(page.frames("calls_cold"))["width"] == before["width"]


@pytest.mark.parametrize(
    ("text", "pattern"),
    [("^CALLS_", ";calls_"), ("[VM exit]", r"\[VM exit\]"), ("no such (", "no such")],
)
def test_search(recordings, page, text, pattern):
    page.click(*page.elements("#search"))
    page.call("Input.insertText", text=text)
    share = recordings[0].count(pattern) / recordings[0].count("")
    assert page.elements("#matched")[0]["text"] == f"Matched: {share:.2%}"
    assert bool(page.elements(".match")) == bool(share)


def test_names_stay_text(recordings, browser, tmp_path):
    recordings[1].report("--html", f"--output={tmp_path}/page.html")
    browser.open(tmp_path / "page.html")
    texts = [frame["text"] for frame in browser.elements(".frame")]
    assert HOSTILE.replace("\033", "\\x1b") in texts
    assert "<b>a;b\\x1b[2J" in texts
    assert not browser.elements("img, b")
    assert not browser.complaints()


def pprof(*arguments):
    command = [GO, "tool", "pprof", "-sample_index=samples", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "\033" not in result.stdout
    return result.stdout


def flat_samples(listing):
    rows = re.findall(r"^ *(\d+)(?: +[\d.]+%){2} +\d+ +[\d.]+% +(.*)$", listing, re.MULTILINE)
    return {name: int(count) for count, name in rows}


@pytest.mark.parametrize("form", ["recording", "--pprof"])
def test_pprof(recordings, tmp_path, form):
    ordinary = recordings[0]
    path = ordinary.path
    if form == "--pprof":
        path = tmp_path / "ordinary.pb.gz"
        ordinary.report("--pprof", f"--output={path}")

    flat = flat_samples(pprof("-top", "-nodefraction=0", path))
    assert sum(flat.values()) == ordinary.count("")
    assert flat["hot"] == ordinary.count(";hot$")
    assert flat["kvm_arch_vcpu_ioctl_run_[hk]"] == ordinary.count(r"vcpu_ioctl_run_\[hk\]$")
    first = flat_samples(pprof("-top", "-nodefraction=0", "-tagfocus=guest=first", path))
    assert sum(first.values()) == ordinary.count("^first;")
    assert "<b>a;b\\x1b[2J" in pprof("-tags", path)


def test_report_reads_what_pprof_merged(recordings, tmp_path):
    merged = tmp_path / "merged.pb.gz"
    pprof("-proto", f"-output={merged}", *(recording.path for recording in recordings))
    total = sum(recording.count("") for recording in recordings)
    assert report(merged).startswith(f"{total} samples")
