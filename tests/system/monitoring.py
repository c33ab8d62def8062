# SPDX-License-Identifier: GPL-2.0-or-later
"""Run stat, top and export, on real guests and on programs that look like QEMU."""

import fcntl
import json
import os
import re
import select
import struct
import termios
from contextlib import ExitStack, contextmanager

from rig.programs import HOST_PMU_DOUBLE

SIMULATED = "/usr/lib/virtio-perf-tests/qemu-system-simulated"
STAT = ["virtio-perf", "stat"]

# What stands in for each event, and how often programs/calls.h fires that in a round.
STAND_INS = {
    "L1-dcache-loads": ("3:0x0", "getppid", 100),
    "L1-dcache-load-misses": ("3:0x10000", "getpgid", 20),
    "LLC-loads": ("3:0x2", "getsid", 10),
    "LLC-load-misses": ("3:0x10002", "sched_getscheduler", 4),
    "LLC-store-misses": ("3:0x10102", "sched_get_priority_max", 1),
}


def cache_double(machine):
    """The environment of a program on the emulated host or in its guest."""
    events = "/sys/kernel/tracing/events/syscalls"
    paths = [f"{events}/sys_enter_{call}/id" for _, call, _ in STAND_INS.values()]
    ids = machine.run(["cat", *paths]).stdout.split()
    rules = [f"{code}:2:{id}" for (code, _, _), id in zip(STAND_INS.values(), ids, strict=True)]
    return {
        "LD_PRELOAD": f"/{HOST_PMU_DOUBLE}",
        "HOST_PMU_STAND_IN": ",".join(rules),
    }


@contextmanager
def simulated(machine, *command_lines):
    """Each list of arguments is one QEMU. Yields their processes."""
    with ExitStack() as stack:
        qemus = [stack.enter_context(machine.start([SIMULATED, *line])) for line in command_lines]
        for qemu in qemus:
            qemu.wait_for_output("ready")
        yield qemus
        for qemu in qemus:
            if qemu.running:
                qemu.signal(9)
                qemu.wait(check=False)


def stat(machine, *arguments, env=None):
    """The report, with its guests by name."""
    report = json.loads(machine.run([*STAT, "--json", *arguments], env=env).stdout)
    report["guests"] = {guest["name"]: guest for guest in report["guests"]}
    return report


def waits(guest):
    """Seconds, by the name or else the kind of whom it waited for."""
    return {cause.get("name", cause["kind"]): cause["seconds"] for cause in guest["waited_for"]}


def http(machine, port, request):
    """The head and the body of the answer from the machine's own loopback address."""
    script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; cat >&3; cat <&3"
    answer = machine.run(script, stdin=f"{request} HTTP/1.0\r\n\r\n".encode()).stdout
    return answer.split("\r\n\r\n", 1)


def parse_metrics(text):
    """A list of (name, labels, value). Fails on a line that is not of the text format."""
    label = r'(\w+)="((?:[^"\\]|\\["\\n])*)"'
    samples = []
    for line in text.splitlines():
        if not line.startswith("# "):
            match = re.fullmatch(rf"virtio_perf_(\w+)\{{((?:{label},?)*)\}} (?P<value>\S+)", line)
            pairs = re.findall(label, match[2])
            labels = {key: re.sub(r"\\(.)", r"\1", value) for key, value in pairs}
            samples.append((match[1], labels, float(match["value"])))
    return samples


class Terminal:
    """A command on a terminal of the machine."""

    def __init__(self, machine, words, lines=24, columns=80):
        self._machine = machine
        self._keyboard, device = os.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        settings = ["env", "TERM=vt100", "LC_ALL=C.UTF-8"]
        self.process = machine.spawn([*settings, *words], device, device, device)
        os.close(device)
        self.output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)

    def read(self):
        while select.select([self._keyboard], [], [], 0)[0]:
            try:
                self.output += os.read(self._keyboard, 65536)
            except OSError:
                break
        return self.output

    def expect(self, text):
        self._machine.wait_until(lambda: text in self.read(), f"{text!r} on the terminal", 120)

    def type(self, keys):
        os.write(self._keyboard, keys)

    def wait(self):
        self._machine.wait_until(lambda: self.read() and self.process.poll() is not None, "its end")
        return self.process.returncode
