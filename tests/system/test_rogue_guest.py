# SPDX-License-Identifier: GPL-2.0-or-later
"""A guest whose driver is programs/rogue.c learns nothing of the host, and takes little from it.

Run with -s for the figures. Times are the emulated host's, at one instruction a nanosecond.
"""

import json
import re
import signal
import struct
from collections import Counter, defaultdict

import pytest
from host_events import HOG, POLICY, TRACEFS
from host_view import MAX_SAMPLE_RATE, broker_pids, heap_kib, perf_descriptors, perf_rings
from perf_tool import WORKLOAD, stat

from rig.hosts import start_host

ROGUE = "virtio-perf-rogue"
MISDEEDS = ["flood-requestq", "open-without-end", "flood-cpuq", "period-one", "full-eventq"]
NEIGHBOUR_INSTRUCTIONS = 2e8
# Far above the small numbers that the device has reason to send.
FIRST_PID = 3_000_000

SAMPLE = struct.Struct("<HHBBHIIQQQ")
HOST_CONTEXTS = {3, 4}
NO_HOST_CPU = 0xFFFFFFFF
# On arm64, without what a sample's "lost" and NO_HOST_CPU look like together.
KERNEL_SPACE = range(0xFFFF << 48, NO_HOST_CPU << 32)


@pytest.fixture(scope="module")
def host():
    with start_host("emulated", broker=False) as started:
        started.run("echo 4000000 >/proc/sys/kernel/pid_max")
        started.run(f"echo {FIRST_PID} >/proc/sys/kernel/ns_last_pid")
        started.run("echo +cpu >/sys/fs/cgroup/cgroup.subtree_control")
        started.start_broker()
        yield started


def start_tenant(host, name, **options):
    """In a cgroup of its own, as libvirt and systemd would put it."""
    guest = host.start_guest(name, **options)
    cgroup = f"/sys/fs/cgroup/{name}"
    host.run(f"mkdir {cgroup} && echo {guest.qemu_pid} >{cgroup}/cgroup.procs")
    return guest


@pytest.fixture(scope="module")
def rogue(host):
    return start_tenant(host, "rogue", load_module=False)


@pytest.fixture(scope="module")
def neighbour(host):
    return start_tenant(host, "neighbour", policy=POLICY)


def use_preset(guest, preset):
    guest.qmp("virtio-perf-load-policy", file=f"/usr/share/virtio-perf/policies/{preset}.conf")


# First, since the kernel remembers slow interrupts.
@pytest.mark.parametrize("misdeed", ["period-one-single", "period-one", "flood-cpuq"])
def test_the_hosts_sample_rate_is_unchanged(host, rogue, misdeed):
    use_preset(rogue, "default")
    rate = int(host.read(MAX_SAMPLE_RATE))
    with rogue.start([ROGUE, misdeed]) as process:
        process.wait_for_output("started", timeout=120)
        host.run(["sleep", "0.1"])
        process.signal(signal.SIGTERM)
        print(f"\n{misdeed}:", output := process.wait().stdout)
    assert json.loads(output)["samples"] > 100
    assert int(host.read(MAX_SAMPLE_RATE)) == rate


def throughput(guest):
    """The share of the host's CPU that a loop gets."""
    command = f"echo $EPOCHREALTIME; {WORKLOAD} loop {NEIGHBOUR_INSTRUCTIONS}; echo $EPOCHREALTIME"
    start, end = map(float, guest.run(command).stdout.split())
    return NEIGHBOUR_INSTRUCTIONS / 1e9 / (end - start)


def observe(host, rogue, neighbour, misdeed):
    use_preset(rogue, "default")
    pid = rogue.qemu_pid
    before = rogue.qmp("query-virtio-perf")["totals"]
    log_lines = rogue.qemu_log.count("\n")

    with rogue.start([ROGUE, misdeed]) as process:
        process.wait_for_output("started", timeout=120)
        [operator] = stat(host, "-a -e instructions sleep 0.02")
        heap = heap_kib(host, pid)
        seen = {
            "operator": operator,
            "neighbour": throughput(neighbour),
            "device": rogue.qmp("query-virtio-perf"),
            "descriptors": perf_descriptors(host, pid),
            "rings": perf_rings(host, pid),
            "heap growth": heap_kib(host, pid) - heap,
        }
        process.signal(signal.SIGTERM)
        seen |= json.loads(process.wait().stdout)

    after = rogue.qmp("query-virtio-perf")["totals"]
    seen |= {"totals": {name: after[name] - before[name] for name in after}}
    seen |= {"log lines": rogue.qemu_log.count("\n") - log_lines, "seconds": seen["ns"] / 1e9}
    print(f"\n{misdeed}:", {name: value for name, value in seen.items() if name != "device"})
    return seen


@pytest.fixture(scope="module")
def spinning(host, rogue, neighbour):
    return observe(host, rogue, neighbour, "spin")


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_it_stays_inside_its_limits(host, rogue, neighbour, spinning, misdeed):
    seen = observe(host, rogue, neighbour, misdeed)
    limits, totals, seconds = seen["device"]["limits"], seen["totals"], seen["seconds"]

    # It did its worst.
    assert {
        "flood-requestq": seen["opened"] > 10 and totals["throttled-requests"] > 10,
        "open-without-end": totals["limit-refusals"] > 10,
        "flood-cpuq": seen["samples"] > 0,
        "period-one": totals["throttled-samples"] > 100,
        "full-eventq": totals["lost-samples"] > 100,
    }[misdeed]

    assert seen["answers"] <= limits["requests-per-second"] * (seconds + 1)
    assert totals["samples"] <= limits["samples-per-vcpu-second"] * (seconds + 0.1)
    assert seen["descriptors"] <= min(limits["counters"], limits["descriptors"])
    assert seen["rings"] * 8192 <= limits["locked-memory"]
    assert seen["log lines"] <= 25 + seconds
    assert seen["heap growth"] < 1024
    assert seen["work"] > 0
    assert perf_descriptors(host, rogue.qemu_pid) == 0

    assert seen["operator"].running_percent == 100
    assert seen["operator"].value > 0
    assert seen["neighbour"] >= spinning["neighbour"] - 0.01


def share_beside(host, bystander, guest, command):
    """The bystander's share of the CPU during a command. Both guests are busy throughout."""

    def used():
        stat = f"/sys/fs/cgroup/{bystander.name}/cpu.stat"
        script = f"read -r _ used <{stat}; echo $EPOCHREALTIME $used"
        now, microseconds = host.run(script).stdout.split()
        return float(now), int(microseconds) / 1e6

    with bystander.start(HOG), guest.start(f"chrt --idle 0 sh -c '{HOG}'"):
        start, before = used()
        guest.run(command)
        end, after = used()
    print(f"\n{command}: {(after - before) / (end - start):.1%} of {end - start:.2f} s")
    return (after - before) / (end - start)


def test_the_guest_pays_for_the_brokers_work(host, rogue, neighbour):
    use_preset(rogue, "default")
    # This lets the rate of requests save up a whole burst.
    host.run("sleep 1.5")
    fair, flooded = (
        share_beside(host, neighbour, rogue, f"timeout 0.8 {ROGUE} {misdeed} || true")
        for misdeed in ("spin", "flood-requestq")
    )
    fair = min(fair, 0.5)
    assert flooded >= fair - 0.01

    # Only the neighbour has the real driver.
    neighbour.run(f"echo 1 >{TRACEFS}/events/virtio_perf/enable")
    traced = share_beside(host, rogue, neighbour, f"{WORKLOAD} exits 8000")
    neighbour.run(f"echo 0 >{TRACEFS}/events/virtio_perf/enable")
    assert neighbour.qmp("query-virtio-perf")["host-trace"]["records"] > 8000
    assert traced >= fair - 0.01


def parse_transcript(data):
    records = defaultdict(list)
    offset = 0
    while offset < len(data):
        kind, size = struct.unpack_from("<II", data, offset)
        records[chr(kind)].append(data[offset + 8 : offset + 8 + size])
        offset += 8 + size
    return records


class Secrets:
    """The host's addresses, process IDs and task names."""

    def __init__(self, host, pids):
        maps = host.run(["cat", *(f"/proc/{pid}/maps" for pid in pids)]).stdout
        bounds = re.findall(r"^([0-9a-f]+)-([0-9a-f]+)", maps, re.MULTILINE)
        self.mappings = [range(int(start, 16), int(end, 16)) for start, end in bounds]
        tasks = host.run("ps --no-headers -eL -o tid,comm").stdout.splitlines()
        tasks = [line.split(None, 1) for line in tasks]
        self.pids = {int(tid) for tid, _ in tasks if int(tid) > FIRST_PID}
        # Shorter names would turn up by chance. Advice to a guest names the broker.
        names = {name for _, name in tasks if len(name) > 4} - {"virtio-perf-bro"}
        self.names = {name.encode() for name in names} | {b"/run/", b"/usr/"}

    def found_in(self, data):
        data += bytes(-len(data) % 8)
        lowest = min(mapping.start for mapping in self.mappings)
        words = {word for word in memoryview(data).cast("Q") if word >= lowest}
        spaces = [KERNEL_SPACE, *self.mappings]
        return [
            *(hex(word) for word in words if any(word in space for space in spaces)),
            *(self.pids & set(memoryview(data).cast("I"))),
            *(name for name in self.names if name in data),
        ]


def kernel_text(machine):
    symbols = machine.run("grep -m2 -E ' _[se]text$' /proc/kallsyms").stdout
    return range(*(int(line.split()[0], 16) for line in symbols.splitlines()))


@pytest.mark.parametrize("preset", ["default", "developer"])
def test_nothing_of_the_host_reaches_it(host, rogue, preset):
    use_preset(rogue, preset)
    with host.start("while :; do read -t 0.001 <> <(:); done"):
        records = parse_transcript(rogue.run([ROGUE, "transcript"]).stdout_bytes)
        secrets = Secrets(host, [rogue.qemu_pid, *broker_pids(host)])

    host_text, guest_text = kernel_text(host), kernel_text(rogue)
    assert host_text.start not in guest_text and guest_text.start not in host_text
    planted = [host_text.start, secrets.mappings[0].start, rogue.qemu_pid]
    assert len(secrets.found_in(struct.pack("<QQI", *planted) + b"CPU 0/KVM")) == 4

    contexts = Counter()
    for sample in records["S"]:
        _, _, context, _, reserved, _, host_cpu, _, _, ip = SAMPLE.unpack(sample)
        contexts[context] += 1
        assert reserved == 0
        assert host_cpu == (0 if context in HOST_CONTEXTS else NO_HOST_CPU)
        # The rogue is linked statically, far below the host's mappings.
        assert ip not in host_text and (ip in guest_text or not secrets.found_in(sample[-8:]))
    records["S"] = [sample[:-8] for sample in records["S"]]

    assert set(records) == set("CRTSP")
    for kind, found in records.items():
        assert secrets.found_in(b"".join(set(found))) == [], kind
    assert set(contexts) >= {0, 1, 2}
    assert HOST_CONTEXTS & set(contexts) == (HOST_CONTEXTS if preset == "developer" else set())
    size = sum(len(record) for found in records.values() for record in found)
    print(f"\n{preset}: {size} bytes, with samples by context {dict(contexts)}")
