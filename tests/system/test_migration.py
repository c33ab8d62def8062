# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration, and save and restore, in the middle of perf stat and perf record."""

import time

from perf_tool import DATA, RECORD, STAT, WORKLOAD, parse_stat, read_samples, values
from platforms import arm64_then_x86
from pytest import approx
from test_broker import INSTRUCTIONS, assert_stays_in_kernel

pytestmark = arm64_then_x86

LENGTH = 1_000_000_000
PERIOD = 1_000_000
COUNTS = "/tmp/counts"
MEMORY_MIB = 256
WORKLOAD_NAME = WORKLOAD[:15]


def start_measuring(guest, command):
    perf = guest.start(command)
    guest.run(f"until pgrep -x {WORKLOAD_NAME}; do sleep 0.05; done")
    return perf


def device(guest):
    return guest.qmp("query-virtio-perf")


def wait_for_samples(guest, count):
    def samples():
        return sum(event["samples"] for event in device(guest)["events"])

    enough = samples() + count
    guest.wait_until(lambda: samples() >= enough, "samples")


def test_a_loop_is_counted_and_sampled_across_hosts(emulated_host, cleanup):
    guest = cleanup(emulated_host.start_guest(memory_mib=MEMORY_MIB))
    policy = f"{guest.directory}/no-cycles.conf"
    emulated_host.write(policy, "[events]\nallow = instructions\n")
    # In this order, so that perf stat counts the loop alone.
    command = (
        f"{RECORD} -q -o {DATA} -e instructions:u -c {PERIOD} "
        f"{STAT} -o {COUNTS} -e instructions:u,cycles:u {WORKLOAD} loop {LENGTH}"
    )
    perf = cleanup(start_measuring(guest, command))

    for setting, live, filler in (("broker=", True, "qemu"), (f"policy={policy}", False, "kernel")):
        guest.qmp("stop")
        guest.migrate("-set", f"device.perf0.{setting}", live=live)
        wait_for_samples(guest, 10)
        assert device(guest)["filler"] == filler
    assert 'counter stopped: event "cycles" is not allowed' in guest.qemu_log
    perf.wait()

    instructions, cycles = parse_stat(guest.read(COUNTS).decode())
    assert (instructions.value, instructions.running_percent) == (approx(LENGTH, rel=0.0001), 100)
    assert 0 < cycles.running_percent < 100
    assert "the host has stopped 1 running counter" in guest.run("dmesg").stdout
    samples = [sample for sample in read_samples(guest) if sample.function == "loop"]
    assert len(samples) == approx(LENGTH / PERIOD, abs=2)
    assert device(guest)["descriptors"] == 0
    assert_stays_in_kernel(emulated_host, guest, INSTRUCTIONS)


def assert_every_cpu_goes_on(guest):
    loops = " & ".join(f"taskset -c {cpu} {WORKLOAD} loop 1e15" for cpu in (0, 1))
    command = (
        f"{RECORD} -q -a -k mono -o {DATA} -e vcpu_clock -c {10 * PERIOD} "
        f"{STAT} -a -A -I 500 -o {COUNTS} -e vcpu_clock sh -c '{loops}; wait'"
    )
    started = time.monotonic_ns()
    with start_measuring(guest, command) as perf:
        wait_for_samples(guest, 10)
        guest.migrate()
        moved_at = float(guest.read("/proc/uptime").split()[0])
        wait_for_samples(guest, 50)
        guest.run(["pkill", "-x", WORKLOAD_NAME])
        perf.wait()
    elapsed = time.monotonic_ns() - started
    intervals = guest.run(f"grep CPU {COUNTS} | cut -d';' -f2-").stdout
    samples = guest.run(f"perf script -i {DATA} -F cpu,time").stdout.splitlines()

    for cpu in ("CPU0", "CPU1"):
        counts = [count for count in parse_stat(intervals, labelled=True) if count.label == cpu]
        # An interval in which the count went back would read close to 2 ** 64.
        assert 0 < sum(values(counts)) < elapsed
        assert {count.running_percent for count in counts} == {100}
    later = {cpu for cpu, stamp in map(str.split, samples) if float(stamp.rstrip(":")) > moved_at}
    assert later == {"[000]", "[001]"}


def test_every_cpu_goes_on_under_tcg(tcg_host, cleanup):
    assert_every_cpu_goes_on(cleanup(tcg_host.start_guest(smp=2, memory_mib=MEMORY_MIB)))
