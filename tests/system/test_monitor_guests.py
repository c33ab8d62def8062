# SPDX-License-Identifier: GPL-2.0-or-later
"""stat and top on KVM guests of the emulated host, where an instruction is a nanosecond.

The test of record's host-reserve is here too, since it needs the same guest as that of stat.
"""

import json
import re
import signal
import struct
from contextlib import contextmanager, nullcontext

import perf_tool
import pytest
from agent_tool import restart_agent, stop_agent
from monitoring import STAND_INS, STAT, cache_double, stat, waits
from perf_tool import WORKLOAD
from platforms import arm64_then_x86, everywhere
from profile_tool import fetch, start_recording
from pytest import approx
from trace_tool import GREETING, frame, play_agent

pytestmark = arm64_then_x86

LENGTH = 500_000_000
LOOP = f"{WORKLOAD} loop {LENGTH}"
RESERVE = "[events]\nallow = cycles; instructions\n[limits]\nhost-reserve = 2\n"
EVERY_WAY = "cycles:u,cycles:k,instructions:u,instructions:k,cycles,instructions"


@pytest.fixture(scope="module")
def bare(shared_machines, platform):
    """It has no device, and its QEMU does not name its threads, as is QEMU's default."""
    host = shared_machines.host(platform)
    with host.start_guest("bare", pmu="none", qemu_args=["-name", "debug-threads=off"]) as guest:
        yield guest


@pytest.fixture(scope="module")
def cooperating(shared_machines, platform):
    """Its reserve holds for the whole host, so the tests that need it come last."""
    host = shared_machines.host(platform)
    with host.start_guest("cooperating", policy=RESERVE, agent=True) as guest:
        yield guest


def in_guest(guest, command):
    return ["--", "in-guest", guest.name, "sh", "-c", command]


@everywhere
def test_a_known_loop(emulated_host, emulated_guest, bare, platform):
    events = ["-e", "cycles,instructions,instructions:u"]
    guests = stat(emulated_host, *events, *in_guest(bare, LOOP))["guests"]
    busy, idle = guests["bare"], guests[emulated_guest.name]
    assert (busy["vcpus"], busy["kvm"]) == (platform.cpus, True)
    # Another CPU can add to a guest's time, but not yet to its counts, while stat reads both.
    assert busy["counted_percent"] == approx(100, abs=0.1 if platform.cpus > 1 else 0)
    assert busy["counts"]["instructions:u"] == approx(LENGTH, rel=0.002)
    rate = busy["counts"]["instructions"] / busy["seconds"]
    assert busy["instructions_per_second"] == approx(rate)
    assert busy["ipc"] == approx(1, abs=0.01)
    assert busy["guest_percent"] * 1e7 == approx(rate, rel=0.02)
    assert busy["hypervisor_percent"] < 3
    assert idle["counts"]["instructions"] < LENGTH / 20


def test_exits_are_the_hypervisors_time(emulated_host, bare, platform):
    command = in_guest(bare, f"{WORKLOAD} exits 16000")
    guest = stat(emulated_host, "bare", *command)["guests"]["bare"]
    # To read a PCI register, x86 writes one port and reads another.
    exits = 32000 if platform.is_x86 else 16000
    assert guest["exits_per_second"] * guest["seconds"] == approx(exits, rel=0.05)
    assert guest["hypervisor_percent"] > 2 * guest["guest_percent"]


@contextmanager
def on_one_cpu(host, *guests):
    def allow(cpus):
        for guest in guests:
            host.run(f"taskset --all-tasks --cpu-list --pid {cpus} {guest.qemu_pid}")

    allow("0")
    try:
        yield
    finally:
        allow(host.read("/sys/devices/system/cpu/online").decode().strip())


def test_top_names_the_hog_and_its_victim(emulated_host, emulated_guest, bare):
    victim = emulated_guest
    vcpus = f"grep -l 'CPU ./' /proc/{victim.qemu_pid}/task/*/comm | sed s/comm$/schedstat/"
    schedstat = f"echo $(cat $({vcpus})) >>/tmp/schedstat"
    with (
        on_one_cpu(emulated_host, bare, victim),
        bare.start(f"echo started; exec {WORKLOAD} loop 1e12") as hog,
        victim.start(f"echo started; while :; do {WORKLOAD} loop 8e6; sleep 0.05; done") as light,
    ):
        hog.wait_for_output("started")
        light.wait_for_output("started")
        screen = emulated_host.run("virtio-perf top -n 1 -d 1").stdout
        script = f"rm -f /tmp/schedstat; {schedstat}; sleep 1; {schedstat}"
        report = stat(emulated_host, "--", "sh", "-c", script)
        hog.signal(signal.SIGKILL)
        light.signal(signal.SIGKILL)
    verdict = f"Hog: bare (pid {bare.qemu_pid}). Victim: {victim.name} (pid {victim.qemu_pid}),"
    assert verdict in screen
    assert re.search(rf" {victim.name} .* bare \(pid {bare.qemu_pid}\)\n", screen)
    assert (report["hog"]["name"], report["hog"]["victim"]["name"]) == ("bare", victim.name)

    # The kernel's own figure spans a little less: not the start and end of the script.
    readings = emulated_host.read("/tmp/schedstat").splitlines()
    before, after = (sum(map(int, line.split()[1::3])) for line in readings)
    waited = waits(report["guests"][victim.name])
    assert sum(waited.values()) == approx((after - before) / 1e9, rel=0.2)
    assert waited["bare"] > 0.7 * sum(waited.values())


@contextmanager
def watched(host):
    """By more events than the PMU has counters."""
    command = [*STAT, "-e", f"{EVERY_WAY},cycles:h,instructions:h", "-I", "100"]
    with host.start(command) as operator:
        operator.wait_for_output("WAITS-FOR")
        yield operator
        operator.signal(signal.SIGINT)
        operator.wait()


def count_with_every_slot(guest):
    slots = guest.qmp("query-virtio-perf")["slots"]
    events = ",".join(EVERY_WAY.split(",")[:slots])
    counts = perf_tool.stat(guest, f"-e {events} {LOOP}")
    assert len(counts) == slots
    return counts


def test_without_a_reserve_a_guests_counts_are_scaled(emulated_host, emulated_guest):
    with watched(emulated_host):
        counts = count_with_every_slot(emulated_guest)
    assert 10 < min(count.running_percent for count in counts) < 90
    assert counts[2].value == approx(LENGTH, rel=0.05)


def test_with_a_reserve_they_are_unchanged(emulated_host, cooperating, platform):
    """Two commands share the reserve, and each gets some of it."""
    alone = count_with_every_slot(cooperating)
    with watched(emulated_host) as first, watched(emulated_host) as second:
        counts = count_with_every_slot(cooperating)
    for operator in first, second:
        assert re.search(r" cooperating .* \d+M ", operator.stdout)
    assert [count.running_percent for count in counts] == [100] * (platform.slots - 2)
    assert counts[2].value == approx(alone[2].value, abs=100)
    assert counts[2].value == approx(LENGTH, rel=0.001)


@contextmanager
def reserving(host, guest, counters):
    def load(policy):
        host.write(f"{guest.directory}/policy.conf", policy)
        host.run(["virtio-perf", "policy", "reload", guest.name])

    load(RESERVE.replace("host-reserve = 2", f"host-reserve = {counters}"))
    try:
        yield
    finally:
        load(RESERVE)


@pytest.mark.parametrize("reserve, event", [(1, None), (2, None), (2, "instructions")])
def test_record_keeps_to_a_reserve(emulated_host, cooperating, platform, tmp_path, reserve, event):
    """By default it samples the clock. With a hardware event, it takes turns with stat."""
    host = emulated_host
    with (
        reserving(host, cooperating, reserve),
        watched(host) if event else nullcontext() as rival,
        start_recording(host, *(["-e", event] if event else [])) as recorder,
    ):
        counts = count_with_every_slot(cooperating)
        recorder.signal(signal.SIGINT)
        recorder.wait()
        if reserve == 1:
            refusal = host.run("virtio-perf record -e cycles -o /tmp/refused -- true", check=False)
    assert [count.running_percent for count in counts] == [100] * (platform.slots - reserve)

    recording = fetch(host, tmp_path, recorder.stderr)
    report = recording.report()
    print(recording.messages, recording.stacks.most_common(2))
    assert f"the host-reserve is {reserve} (" in report
    samples = LENGTH / 1e9 * 997
    if event:
        paused = int(re.search(r"paused for (\d+)% of the time", report)[1]) / 100
        assert "guest cooperating is passive" in report and 0.3 < paused < 0.9
        assert recording.count(r"^cooperating;\[user\]$") == approx(samples * (1 - paused), rel=0.5)
        assert re.search(r" cooperating .* \d+M ", rival.stdout)
    else:
        assert "ns of cpu-clock" in report
        assert recording.count("^cooperating;.*;loop$") == approx(samples, rel=0.1)
    if reserve == 1:
        assert refusal.status == 1 and "needs 2 hardware counters" in refusal.stderr


def programs_of(guest):
    return {program["name"]: program for program in guest["programs"]}


def test_by_program(emulated_host, cooperating, bare, platform):
    cooperating.run(f"cp $(which {WORKLOAD}) /tmp/big; cp /tmp/big '/tmp/=a;\x1b[2J'")
    work = f"/tmp/big loop {LENGTH} & '/tmp/=a;\x1b[2J' loop {LENGTH // 4}; wait"
    options = ["--by", "program", "-e", "cycles:u,instructions:u"]
    guests = stat(emulated_host, *options, *in_guest(cooperating, work))["guests"]
    programs = programs_of(guests["cooperating"])
    big, small = programs["big"], programs[r"=a;\x1b[2J"]
    assert list(programs)[0] == "big"
    assert big["counts"]["instructions:u"] == approx(LENGTH, rel=0.005)
    assert small["counts"]["instructions:u"] == approx(LENGTH / 4, rel=0.005)
    assert big["instructions:u_per_second"] == approx(LENGTH / big["seconds"], rel=0.005)
    # Side by side, the emulated CPUs run at half speed: 2 units of time, and 2 + 3.
    ratio = 4 if platform.cpus == 1 else 2.5
    assert big["cpu_percent"] == approx(ratio * small["cpu_percent"], rel=0.1)
    assert "no virtio-perf device" in guests["bare"]["no_programs"]


def test_cache_figures_by_program(emulated_host, cooperating):
    cooperating.run(f"cp $(which {WORKLOAD}) /tmp/caller")
    with restart_agent(cooperating, cache_double(cooperating)):
        command = in_guest(cooperating, "/tmp/caller calls 20")
        events = ["-e", f"{','.join(STAND_INS)},branch-misses"]
        options = ["--by=program", *events, "cooperating", *command]
        report = stat(emulated_host, *options, env=cache_double(emulated_host))
    caller = programs_of(report["guests"]["cooperating"])["caller"]
    for event, (_, _, times) in STAND_INS.items():
        assert caller["counts"][event] == approx(20 * times, rel=0.01)
    assert caller["l1d_miss_percent"] == approx(20)
    assert caller["llc_hit_percent"] == approx(60)
    assert caller["missing"]["branch-misses"] == "not supported"


def test_events_beyond_a_guests_slots_take_turns(emulated_host, cooperating):
    with (
        restart_agent(cooperating),
        cooperating.start(f"echo started; exec {WORKLOAD} loop 1e12") as busy,
    ):
        busy.wait_for_output("started")
        options = ["--by=program", "-e", EVERY_WAY, "cooperating"]
        report = stat(emulated_host, *options, "-I", "800", "-n", "1")
        screen = emulated_host.run("virtio-perf top --by program -n 1 -d 0.3").stdout
        busy.signal(signal.SIGKILL)
    program = report["guests"]["cooperating"]["programs"][0]
    assert program["counted_percent"] == approx(50, abs=15)
    assert program["instructions:u_per_second"] == approx(1e9, rel=0.05)
    assert program["instructions_per_second"] == approx(1e9, rel=0.05)
    assert re.search(r" cooperating .*\n +virtio-perf-wor +(9\d|100)\.\d ", screen)


def test_a_guest_must_consent(emulated_host, cooperating):
    cooperating.write("/etc/virtio-perf/agent.conf", "")
    with restart_agent(cooperating):
        guest = stat(emulated_host, "--by=program", "--", "true")["guests"]["cooperating"]
    assert "[count]" in guest["no_programs"] and "programs" not in guest


def test_a_lying_agent_spoils_only_its_own_programs(emulated_host, cooperating, bare):
    most = 2**64 - 1
    program = b"\x1b]0;x\x07\xff<script>x" + struct.pack("<33Q", most, *[most] * 16, *[1] * 16)
    lie = frame(16, struct.pack("<QQ", 1, 0) + program * 256)
    stop_agent(cooperating)
    with play_agent(cooperating, GREETING + lie + lie + frame(16, b"short")):
        command = [*STAT, "--by=program", "-e", "instructions:u", "--json"]
        output = emulated_host.run([*command, *in_guest(bare, LOOP)]).stdout
    guests = {guest["name"]: guest for guest in json.loads(output)["guests"]}
    assert output.rstrip().isprintable()
    assert "malformed" in guests["cooperating"]["no_programs"]
    assert guests["cooperating"]["cpu_percent"] < 50
    assert guests["bare"]["counts"]["instructions:u"] == approx(LENGTH, rel=0.002)
