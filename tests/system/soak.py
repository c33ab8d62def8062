# SPDX-License-Identifier: GPL-2.0-or-later
"""Random steps in a guest and on its host. programs/soak.c takes the guest's and checks counts."""

import os
import random
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress

from host_view import broker_pids, descriptors, perf_rings
from lifecycle import SHORT_TIME_SLICES, TROUBLE
from perf_tool import WORKLOAD, stat
from pytest import approx
from qemu_memory import MemoryGauge

from rig.hosts import start_host

GUEST_MIB = 768
# In 1,000 steps. "reset" is the device's, and "reboot" the machine's.
# An "offline" follows each "online".
SHARES = {
    "open": 394,
    "close": 370,
    "work": 90,
    "fork": 110,
    "policy": 15,
    "online": 6,
    "reset": 6,
    "broker": 2.9,
    "reboot": 0.1,
}
# Two vCPUs on one host CPU spend most of their time waiting for each other.
STEPS_WITH_TWO_CPUS = 15
POLICIES = ("instructions", "instructions; cycles")
# What a leak of 64 bytes in each of 10,000 steps would exceed.
MEMORY_SLACK_KIB = 512


def policy_text(allows_cycles):
    limits = "[limits]\nrequests-per-second = 10000\n"
    return f"[events]\nallow = {POLICIES[allows_cycles]}\n{limits}"


def plan(seed, length):
    """Each kind of step has its share. A short plan has all but the reboot."""
    counts = {step: round(share * length / 1000) for step, share in SHARES.items()}
    counts["open"] += length - sum(counts.values()) - counts["online"]
    steps = list(Counter(counts).elements())
    random.Random(seed).shuffle(steps)
    onlines = [at for at, step in enumerate(steps) if step == "online"]
    for at in reversed(onlines):
        steps.insert(at + STEPS_WITH_TWO_CPUS, "offline")
    return steps


class Soak:
    def __init__(self, host, guest, gauge, seed):
        self.host, self.guest, self.gauge = host, guest, gauge
        self.random = random.Random(seed)
        self.number = 0
        self.allows_cycles = True
        for allows_cycles in (False, True):
            host.write(self._policy_path(allows_cycles), policy_text(allows_cycles))

    def _policy_path(self, allows_cycles):
        return f"{self.guest.directory}/{int(allows_cycles)}.conf"

    def _begin(self):
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.program = self.guest.spawn(
            ["virtio-perf-soak"], subprocess.PIPE, self.output, self.output
        )
        self.syncs = 0
        self.cpus = 1
        self._send("policy", self.allows_cycles)

    def _end(self):
        with suppress(BrokenPipeError), self.program:
            self.program.kill()
        self.output.close()

    def _send(self, step, argument=0):
        with suppress(BrokenPipeError):
            self.program.stdin.write(f"{self.number} {int(argument)} {step}\n".encode())

    def _sync(self):
        def answered():
            ended = self.program.poll() is not None
            text = os.pread(self.output.fileno(), 1 << 20, 0).decode()
            assert not ended, text.replace("ok\n", "")
            return text.count("ok\n") == self.syncs

        self.syncs += 1
        self._send("sync")
        with suppress(BrokenPipeError):
            self.program.stdin.flush()
        self.guest.wait_until(answered, f"step {self.number}")

    def _load_policy(self, allows_cycles):
        self._sync()
        self.allows_cycles = allows_cycles
        self.guest.qmp("virtio-perf-load-policy", file=self._policy_path(allows_cycles))
        self._send("policy", allows_cycles)

    def _restart_broker(self):
        """Counters run without it for a step. Nothing can be opened then, so it comes back."""
        self._sync()
        self.host.stop_broker()
        self._send("fork", self.random.randrange(self.cpus))
        self._sync()
        self.host.start_broker()

    def _check_log(self):
        log = self.guest.run("dmesg --level=emerg,alert,crit,err,warn").stdout
        assert not TROUBLE.search(log), log

    def _reboot(self):
        self._sync()
        self._check_log()
        self.guest.reboot()
        self._end()
        self._begin()

    def _take(self, step):
        if step in ("open", "close", "reset"):
            self._send(step, self.random.randrange(1 << 16))
        elif step in ("work", "fork"):
            self._send(step, self.random.randrange(self.cpus))
        elif step in ("online", "offline"):
            self.cpus = 2 if step == "online" else 1
            self._send("cpu", step == "online")
        elif step == "policy":
            self._load_policy(not self.allows_cycles)
        elif step == "broker":
            self._restart_broker()
        else:
            self._reboot()

    def run(self, steps):
        """Ends as it began, and with a known loop."""
        self._begin()
        try:
            for self.number, step in enumerate(steps, start=1):
                self._take(step)
                if self.number % 1000 == 0:
                    memory = self.gauge.kib(self.guest, GUEST_MIB)
                    print(f"step {self.number}: {memory} KiB", flush=True)
            self._load_policy(True)
            self._sync()
        finally:
            self._end()
        [count] = stat(self.guest, f"-e instructions:u {WORKLOAD} loop 1e9")
        assert (count.value, count.running_percent) == (approx(1e9, rel=0.0001), 100)
        self._check_log()

    def holdings(self):
        """QEMU's descriptors, rings and memory, and the broker's descriptors."""
        host, pid = self.host, self.guest.qemu_pid
        self.guest.wait_until(lambda: not self.guest.qmp("query-virtio-perf")["events"], "closes")
        of_broker = [descriptors(host, broker) for broker in broker_pids(host)]
        held = (descriptors(host, pid), perf_rings(host, pid), of_broker)
        return held, self.gauge.kib(self.guest, GUEST_MIB)


def soak(seed, length):
    steps = plan(seed, length)
    # Otherwise the host makes QEMU's memory grow by itself, 2 MiB at a time.
    with start_host("emulated", kernel_args=["transparent_hugepage=madvise"]) as host:
        host.run(SHORT_TIME_SLICES)
        gauge = MemoryGauge(host)
        guest = host.start_guest(
            smp=2,
            memory_mib=GUEST_MIB,
            policy=policy_text(True),
            kernel_args=["maxcpus=1"],
            env=gauge.environment,
        )
        runner = Soak(host, guest, gauge, seed)
        # What is set up on first use, such as the broker's pages, is no leak.
        runner.run(["online", *["open"] * 20, "fork", "policy", "offline"])
        held_before, memory_before = runner.holdings()
        runner.run(steps)
        held, memory = runner.holdings()

    print(f"seed {seed}: {dict(Counter(steps))}")
    print(f"QEMU's memory: {memory_before} KiB, then {memory} KiB")
    print(f"QEMU's descriptors: {held_before[0].total()}, then {held[0].total()}")
    assert held == held_before
    assert memory <= memory_before + MEMORY_SLACK_KIB
