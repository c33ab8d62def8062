# SPDX-License-Identifier: GPL-2.0-or-later
"""A vCPU that moves between the host's CPUs."""

import struct

import profile_tool
import pytest
from perf_tool import DATA, RECORD, STAT, WORKLOAD, parse_stat
from pytest import approx

from rig.hosts import start_host

POLICY = "[events]\nallow = cycles; instructions; vcpu_*\n[scope]\nhypervisor = true\n"
PERF_RECORD_SAMPLE = 9
GUEST_USER, GUEST_KERNEL, HOST_KERNEL, VMM = range(1, 5)
NO_HOST_CPU = 0xFFFFFFFF


@pytest.fixture(scope="module")
def host():
    with start_host("emulated", cpus=2) as started:
        yield started


@pytest.fixture(scope="module")
def guest(host):
    return host.start_guest(policy=POLICY)


def move_vcpu(host, guest, cpu):
    [vcpu] = guest.qmp("query-cpus-fast")
    host.run(f"taskset --cpu-list --pid {cpu} {vcpu['thread-id']}")


def origins(data):
    """The (host CPU, context) pairs in a perf.data whose samples end with their raw data."""
    offset, size = struct.unpack_from("<QQ", data, 40)
    end = offset + size
    found = set()
    while offset < end:
        kind, _, length = struct.unpack_from("<IHH", data, offset)
        offset += length
        if kind == PERF_RECORD_SAMPLE:
            found.add(struct.unpack_from("<II4x", data, offset - 12))
    return found


def test_a_count_follows_the_vcpu(host, guest):
    move_vcpu(host, guest, 0)
    guest.run("mkfifo /tmp/gate")
    steps = f"for step in 1 2 3 4; do read _; {WORKLOAD} loop 1e8; echo done $step; done"
    events = "instructions:u,vcpu_migrations"
    with guest.start(f"{STAT} -a -e {events} sh -c 'echo done 0; {steps}' <>/tmp/gate") as perf:
        for step in range(4):
            perf.wait_for_output(f"done {step}")
            move_vcpu(host, guest, (step + 1) % 2)
            guest.run("echo >/tmp/gate")
        instructions, migrations = parse_stat(perf.wait().stderr)
    assert migrations.value == 4
    assert (instructions.value, instructions.running_percent) == (approx(4e8, abs=1e7), 100)


def test_host_samples_carry_the_host_cpu(host, guest):
    move_vcpu(host, guest, 1)
    event = "cpu/instructions,hypervisor=1/"
    guest.run(f"{RECORD} -o {DATA} --raw-samples -e {event} -c 200000 {WORKLOAD} exits 4000")
    assert origins(guest.read(DATA)) - {(NO_HOST_CPU, GUEST_USER)} == {
        (1, HOST_KERNEL),
        (1, VMM),
        (NO_HOST_CPU, GUEST_KERNEL),
    }
    assert guest.qmp("query-virtio-perf")["totals"]["lost-samples"] == 0


def test_record_samples_a_cpu_that_comes_online(host, guest, tmp_path):
    move_vcpu(host, guest, 0)
    host.run("chcpu --disable 1")
    [vcpu] = guest.qmp("query-cpus-fast")
    script = f"chcpu --enable 1; sleep 1.2; taskset -cp 1 {vcpu['thread-id']}; "
    script += f"in-guest {guest.name} {WORKLOAD} loop 1e8"
    recording = profile_tool.record(host, tmp_path, "-c", "1000000", "--", "sh", "-c", script)
    assert recording.rows("cpu,context")["1", "guest-user"] == approx(100, rel=0.1)
