# SPDX-License-Identifier: GPL-2.0-or-later
"""What reaches the host's perf_event_open, and what a guest is told when nothing does."""

from contextlib import contextmanager

import host_pmu
import pytest
from host_view import perf_descriptors, perf_rings
from perf_tool import NOT_SUPPORTED, RECORD, SYSFS, WORKLOAD, stat, values
from platforms import arm64_then_x86, on

pytestmark = arm64_then_x86

PERF_TYPE_HARDWARE = 0
PERF_TYPE_RAW = 4
CALLS = "/tmp/perf-event-open.log"

# Event 0xa3, unit mask 1, INV, CMASK 5.
RAW_TERMS = "event=0xa3,umask=0x01,inv=1,cmask=5"
RAW_CONFIG = 0x058001A3


def last_refusal(guest):
    return guest.read(f"{SYSFS}/virtio_perf/last_refusal").decode()


def assert_fails_at_open(guest, event):
    result = guest.run(f"perf stat -e {event} true", check=False)
    assert result.status != 0 or NOT_SUPPORTED in result.stderr, result.stderr


@contextmanager
def guest_with_double(host, policy, **settings):
    """The host's broker, and its policy, stay out of it."""
    host.run(["rm", "-f", CALLS])
    env = host_pmu.environment(host, log=CALLS, **settings)
    with host.start_guest(policy=policy, device_options="broker=", env=env) as guest:
        yield guest


@pytest.fixture(scope="module")
def choosy_guest(shared_machines, platform):
    """Its policy denies cycles, and its host lacks instructions."""
    policy = "[events]\nallow = *\ndeny = cpu-cycles\n"
    host = shared_machines.host(platform)
    with guest_with_double(host, policy, refuse=f"{PERF_TYPE_HARDWARE}:1") as guest:
        yield guest


def test_a_denied_event_fails_at_open_and_the_rule_is_logged(choosy_guest):
    assert_fails_at_open(choosy_guest, "cycles")
    assert last_refusal(choosy_guest).startswith('denied: event "cycles"')
    assert 'denied: event "cycles"' in choosy_guest.run("dmesg").stdout
    assert f"{choosy_guest.directory}/policy.conf" in choosy_guest.qemu_log
    assert '"cpu-cycles" in "deny" on line 3' in choosy_guest.qemu_log


@pytest.mark.parametrize("event", ["instructions", "LLC-load-misses"])
def test_an_event_that_the_host_lacks_fails_at_open(choosy_guest, event):
    """The double takes away one, and the emulated PMU never had the other."""
    assert values(stat(choosy_guest, f"-e {event} true")) == [NOT_SUPPORTED]
    assert last_refusal(choosy_guest).startswith(f'host cannot count: event "{event}"')
    assert choosy_guest.run(f"{RECORD} -o /dev/null -e {event} true", check=False).status != 0


def test_a_reboot_leaves_no_host_events(emulated_host):
    with emulated_host.start_guest() as guest:
        holders = [guest.qemu_pid, emulated_host.broker.pid]
        stat(guest, "-e instructions true")
        before = [perf_descriptors(emulated_host, pid) for pid in holders]
        # The broker keeps one, so that the next open waits for no grace period.
        assert before == [0, 1]

        workload = "sh -c 'echo running; exec sleep infinity'"
        command = f"perf stat -a -e instructions {RECORD} -a -o /dev/null -e cycles {workload}"
        with guest.start(command) as perf:
            perf.wait_for_output("running")
            assert perf_descriptors(emulated_host, holders[0]) >= 2
            assert perf_rings(emulated_host, holders[0]) > 0
            guest.reboot()

        assert [perf_descriptors(emulated_host, pid) for pid in holders] == before
        assert perf_rings(emulated_host, holders[0]) == 0
        assert stat(guest, f"-e instructions:u {WORKLOAD} loop 1e7")[0].value >= 1e7


@on("x86", also=["x86-smp"])
def test_a_raw_event_reaches_the_host_exactly_or_not_at_all(emulated_host):
    host = emulated_host

    def raw_calls():
        return [call for call in host_pmu.calls(host, CALLS) if call["type"] == PERF_TYPE_RAW]

    def allow(guest, fields):
        model = guest.read(f"{SYSFS}/virtio_perf/host_model").decode().strip()
        rule = f"[raw stalls]\nmodel = {model}\nconfig = 0x01a3\nmask = 0xffff\n"
        host.write(f"{guest.directory}/policy.conf", f"{rule}may-set = {fields}\n")
        guest.qmp("virtio-perf-load-policy")

    def assert_denied(guest, terms):
        denials = guest.qmp("query-virtio-perf")["totals"]["denials"]
        assert_fails_at_open(guest, f"virtio_perf/{terms}/")
        assert guest.qmp("query-virtio-perf")["totals"]["denials"] > denials
        assert raw_calls() == []

    with guest_with_double(host, "[events]\nallow = *\n", slots=4) as guest:
        assert_denied(guest, RAW_TERMS)
        for fields in ("inv; edge", "cmask; edge"):
            allow(guest, fields)
            assert_denied(guest, RAW_TERMS)

        allow(guest, "inv; cmask")
        any_thread, host_only = 1 << 21, 1 << 41
        assert_denied(guest, f"{RAW_TERMS},edge=1")
        assert_denied(guest, f"config={RAW_CONFIG ^ 0x200:#x}")
        assert_denied(guest, f"config={RAW_CONFIG | any_thread:#x}")
        assert_denied(guest, f"config={RAW_CONFIG | host_only:#x}")

        assert stat(guest, f"-e virtio_perf/{RAW_TERMS}/ true")[0].value > 0
        configs = {(call["config"], call["config1"], call["config2"]) for call in raw_calls()}
        assert configs == {(RAW_CONFIG, 0, 0)}
        # The others are trials, on the thread that asks, of how many fit at once.
        calls = [call for call in raw_calls() if call["pid"]]
        outcomes = [(call["exclude_host"], call["exclude_guest"], call["errno"]) for call in calls]
        assert outcomes == [(1, 0, 0)] * host.guest_vcpus
