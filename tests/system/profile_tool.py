# SPDX-License-Identifier: GPL-2.0-or-later
"""Run virtio-perf record, and read its recordings."""

import re
import shlex
import subprocess
from collections import Counter

from perf_tool import WORKLOAD

from rig import programs
from rig.arch import NATIVE

RECORDING = "/tmp/recording.pb"
EXIT = "[VM exit]_[x]"


def workload(guest, arguments, program=WORKLOAD):
    """The host's command that runs it in the guest."""
    return f"in-guest {guest.name} {shlex.quote(program)} {arguments}"


def together(*commands):
    return ["sh", "-c", " & ".join([*commands, "wait"])]


def start_recording(host, *arguments):
    recorder = host.start(["virtio-perf", "record", "-o", RECORDING, *arguments])
    host.wait_until(lambda: "Ctrl-C" in recorder.stderr or not recorder.running, "its start")
    assert recorder.running, recorder.stderr
    return recorder


def record(host, directory, *arguments):
    result = host.run(["virtio-perf", "record", "-o", RECORDING, *arguments], timeout=900)
    return fetch(host, directory, result.stderr)


def fetch(host, directory, messages, is_finished=True):
    host.copy_out(RECORDING, directory / "recording.pb")
    return Recording(directory / "recording.pb", messages, is_finished)


def report(path, *arguments, is_finished=True):
    """On this machine, which has none of the programs that were recorded."""
    command = [programs.installed(NATIVE) / "usr/bin/virtio-perf", "report", *arguments, path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not result.stderr if is_finished else "unfinished" in result.stdout + result.stderr
    return result.stdout


class Recording:
    def __init__(self, path, messages="", is_finished=True):
        self.path = path
        self.is_finished = is_finished
        self.messages = messages
        lines = (line.rsplit(" ", 1) for line in self.report("--folded").splitlines())
        self.stacks = Counter({stack: int(count) for stack, count in lines})

    def report(self, *arguments):
        return report(self.path, *arguments, is_finished=self.is_finished)

    def count(self, pattern):
        """The samples whose folded stack matches."""
        return sum(count for stack, count in self.stacks.items() if re.search(pattern, stack))

    def rows(self, columns):
        """The samples in each row of the table with these columns."""
        table = self.report("--by", columns, "--rows=0").split("\n\n")[-1].splitlines()[1:]
        # A line of callers has no figures.
        cells = (re.split(" {2,}|(?<=%) ", line.strip()) for line in table if line[:17].strip())
        return {tuple(words[2:]): int(words[1]) for words in cells}
