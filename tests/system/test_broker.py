# SPDX-License-Identifier: GPL-2.0-or-later
"""The broker and its BPF filler, with an unprivileged and sandboxed QEMU."""

import re
import signal

import pytest
from host_view import broker_pids, stalled_broker
from platforms import on

from rig.hosts import BROKER_SOCKET, start_host

SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
POLICY = "[events]\nallow = cycles; instructions; vcpu_*; vm_exits\n"
CEILING = "/etc/virtio-perf/broker.conf"
CAP_SYS_ADMIN, CAP_PERFMON, CAP_BPF = 21, 38, 39
# The type and config on the wire.
INSTRUCTIONS, VCPU_CLOCK = "1 1", "3 0"

# Each line of input runs one loop; the shell reports back when it has ended.
STEP = 5_000_000
STEPS = f"while read -r _; do virtio-perf-workload loop {STEP}; echo >/tmp/done; done </tmp/go"


def start_confined_guest(host):
    return host.start_guest(user="user", policy=POLICY, qemu_args=["-sandbox", SANDBOX])


@pytest.fixture(scope="module")
def host():
    """Its own, since these tests kill the broker. QEMU starts before there is one."""
    with start_host("emulated", broker=False) as host:
        assert host.read("/proc/sys/kernel/perf_event_paranoid") == b"3\n"
        yield host


@pytest.fixture(scope="module")
def brokerless_guest(host):
    return start_confined_guest(host)


@pytest.fixture
def guest(host, brokerless_guest):
    host.start_broker()
    yield brokerless_guest
    host.stop_broker()


def perf_stat(guest, events, command):
    return parse_counts(guest.run(f"perf stat -x, -e {events} -- {command}").stderr)


def parse_counts(text):
    """By event. Each must have counted all the time."""
    rows = [line.split(",") for line in text.splitlines() if line.count(",") >= 4]
    assert rows and all(float(row[4]) == 100 for row in rows), text
    return {row[2]: float(row[0]) for row in rows}


def refusal(guest, event):
    result = guest.run(f"perf stat -e {event} true", check=False)
    assert result.status or "<not supported>" in result.stderr
    return guest.read("/sys/bus/event_source/devices/virtio_perf/last_refusal").decode()


def wait_for_filler(guest, filler):
    guest.wait_until(
        lambda: guest.qmp("query-virtio-perf")["filler"] == filler, f"the {filler} filler", 120
    )


def host_exits(host, guest, command):
    """How often the guest rang the doorbell, and how often it left for QEMU, during a command."""
    doorbell = "kvm_hvc_arm64" if host.arch.name == "arm64" else "kvm_mmio"
    events = f"kvm:{doorbell},kvm:kvm_userspace_exit"
    script = "echo ready; until [ -e /tmp/enough ]; do sleep 0.1; done; rm /tmp/enough"
    perf = ["perf", "stat", "-x,", "-a", "-e", events, "--", "sh", "-c", script]
    with host.start(perf) as watcher:
        watcher.wait_for_output("ready")
        guest.run(command)
        host.write("/tmp/enough", "")
        counts = parse_counts(watcher.wait().stderr)
    return [counts[event] for event in events.split(",")]


def assert_stays_in_kernel(host, guest, event):
    """Only starting a command, and opening and closing its event, may reach QEMU."""
    times = 2000
    for operation in ("switch", "read"):
        # On two vCPUs, the two tasks would not have to switch.
        command = f"taskset -c 0 virtio-perf-snapshots {operation} {times} {event}"
        doorbells, to_qemu = host_exits(host, guest, command)
        assert doorbells >= times, command
        assert to_qemu < times / 10, command


def test_broker_that_starts_after_qemu(host, brokerless_guest):
    assert "start virtio-perf-broker" in refusal(brokerless_guest, "instructions")
    host.start_broker()
    try:
        events = "instructions:u,cycles:u"
        start_up = perf_stat(brokerless_guest, events, "virtio-perf-workload loop 1")
        counts = perf_stat(brokerless_guest, events, "virtio-perf-workload loop 1e8")
        # The emulated CPU takes one cycle for each instruction.
        for event in events.split(","):
            assert counts[event] - start_up[event] == pytest.approx(1e8, rel=1e-4)
    finally:
        host.stop_broker()


def test_privileges(host, guest):
    def status(pid):
        lines = host.read(f"/proc/{pid}/status").decode().splitlines()
        return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}

    perf_stat(guest, "instructions", "true")
    qemu, (broker, worker) = status(guest.qemu_pid), map(status, broker_pids(host))
    assert worker["CapPrm"] == broker["CapPrm"]
    assert worker["Seccomp_filters"] == ["2"]
    assert qemu["Uid"] == ["1000"] * 4
    assert int(qemu["CapPrm"][0], 16) == 0
    assert int(broker["CapPrm"][0], 16) == 1 << CAP_SYS_ADMIN | 1 << CAP_PERFMON | 1 << CAP_BPF
    assert qemu["Seccomp"] == broker["Seccomp"] == ["2"]

    outsider = ["setpriv", "--reuid=other", "--regid=other", "--clear-groups"]
    doctor = host.run([*outsider, "virtio-perf", "doctor", "--host"], check=False)
    assert "add the VMM's user to the group" in doctor.stdout


def test_peer_gets_only_what_is_its_own(host, guest):
    host.run("install --mode=4755 /usr/bin/cat /tmp/setuid-cat")
    result = host.run(["virtio-perf-broker-peer", "/tmp/setuid-cat"], user="user")
    assert len(re.findall(r"^ok ", result.stdout, re.MULTILINE)) == 5


def test_counts_stay_exact_across_kill(host, guest):
    def count_steps(*between_steps):
        guest.run("rm -f /tmp/go /tmp/done; mkfifo /tmp/go /tmp/done")
        perf = ["perf", "stat", "-x,", "-e", "instructions:u", "--", "sh", "-c", STEPS]
        with guest.start(perf) as counting:
            with guest.start("exec sleep inf >/tmp/go"):
                for action in between_steps:
                    guest.run("echo >/tmp/go; cat /tmp/done")
                    action()
            return parse_counts(counting.wait().stderr)["instructions:u"]

    def fast():
        wait_for_filler(guest, "kernel")

    def kill():
        host.stop_broker()

    def slow():
        wait_for_filler(guest, "qemu")

    undisturbed = count_steps(*[fast] * 6)
    disturbed = count_steps(fast, kill, slow, host.start_broker, fast, fast)
    assert undisturbed > 6 * STEP
    assert disturbed == pytest.approx(undisturbed, rel=1e-4)
    # On the pages that the second broker took over.
    assert_stays_in_kernel(host, guest, INSTRUCTIONS)


def test_a_stalled_broker_is_waited_for_once(host, guest):
    def seconds(machine, command):
        timed = f"echo $EPOCHREALTIME; {command} >&2; echo $EPOCHREALTIME"
        start, end = map(float, machine.run(timed).stdout.split())
        return end - start

    # These are the emulated host's seconds, which the load of this machine does not stretch.
    many = "perf stat -e instructions,cycles,instructions:u,cycles:u true"
    usual = seconds(guest, many)
    with stalled_broker(host):
        first, second = seconds(guest, many) - usual, seconds(guest, many) - usual
        assert 1 < first < 2
        assert second < 0.1
        assert "virtio-perf-broker does not answer" in refusal(guest, "instructions")
        assert seconds(host, "virtio-perf policy reload --all") < 0.5
    guest.wait_until(lambda: guest.run("perf stat -x, -e cycles true").stderr[0] != "<", "cycles")
    assert_stays_in_kernel(host, guest, INSTRUCTIONS)
    # These refusals have used up the lines that QEMU's log may take at once.
    host.run("sleep 20")


def test_a_killed_worker_is_replaced(host, guest):
    perf_stat(guest, "instructions", "true")
    [_, worker] = broker_pids(host)
    host.run(f"kill -KILL {worker}")
    guest.wait_until(lambda: worker not in broker_pids(host), "the worker's end")
    assert_stays_in_kernel(host, guest, INSTRUCTIONS)
    assert len(broker_pids(host)) == 2


def test_ceiling(host, brokerless_guest):
    guest = brokerless_guest
    event = "virtio_perf/vm_exits/"
    broker = host.start_broker(wide_ceiling=False)
    try:
        reason = refusal(guest, event)
        assert reason.startswith("denied: ")
        assert "copy the widest guest policy to broker.conf" in reason
        assert "broker.conf" in guest.qemu_log
        assert CEILING in broker.stderr

        host.run(["install", "-D", f"{guest.directory}/policy.conf", CEILING])
        broker.signal(signal.SIGHUP)
        broker.wait_for_output("reloaded")
        host.run(["virtio-perf-broker", "--check"])
        host.write(CEILING, "[events]\nallow = cylces\n")
        check = host.run(["virtio-perf-broker", "--check"], check=False)
        assert check.status == 1
        assert f"{CEILING}:2:" in check.stderr
        broker.signal(signal.SIGHUP)
        broker.wait_for_output("the old policy stays")
        assert perf_stat(guest, event, "virtio-perf-workload exits 32")[event] >= 32
    finally:
        host.run(["rm", "-f", CEILING])
        host.stop_broker()


def test_reload_brings_the_first_vendor_name(host):
    """The sandbox would not let the broker load libpfm by then."""
    broker = host.start_broker(wide_ceiling=False)
    try:
        host.write(CEILING, "[raw n]\nmodel = 0x00000000410fd0c0\nevents = NO_SUCH_EVENT\n")
        broker.signal(signal.SIGHUP)
        broker.wait_for_output("is no event that libpfm knows")
        host.run(["sed", "-i", "s/NO_SUCH_EVENT/INST_RETIRED/", CEILING])
        broker.signal(signal.SIGHUP)
        broker.wait_for_output("reloaded")
    finally:
        host.run(["rm", "-f", CEILING])
        host.stop_broker()


def test_serves_opens_without_bpf(host, brokerless_guest):
    guest = brokerless_guest
    without_bpf = ["setpriv", "--bounding-set=-bpf,-sys_admin"]
    host.run(["rm", "-f", BROKER_SOCKET])
    host.run("sysctl kernel.perf_event_paranoid=2")
    try:
        with host.start([*without_bpf, "virtio-perf-broker", "--group=nogroup"]) as broker:
            broker.wait_for_output("cannot load its BPF program")
            host.run(f"until [ -S {BROKER_SOCKET} ]; do sleep 0.02; done")
            # At this level, counting the guest's kernel still takes privilege.
            counts = perf_stat(guest, "instructions", "virtio-perf-workload loop 1e8")
            assert counts["instructions"] == pytest.approx(1e8, rel=0.05)
            assert "cannot load its BPF program" in guest.qemu_log
    finally:
        host.run("sysctl kernel.perf_event_paranoid=3")


@on(also=["x86"])
def test_x86_kvm(emulated_host):
    clock = "virtio_perf/vcpu_clock/"
    with start_confined_guest(emulated_host) as guest:
        assert_stays_in_kernel(emulated_host, guest, VCPU_CLOCK)

        loop = "virtio-perf-workload loop 5e8"
        counts = perf_stat(guest, f"{clock},task-clock", loop)
        assert 0.2 < counts[clock] / (counts["task-clock"] * 1e6) < 1.1

        guest.run(f"perf record -B -N -e {clock} -c 5000000 -o /tmp/perf.data {loop}")
        symbols = guest.run("perf script -i /tmp/perf.data -F ip,sym").stdout.split()[1::2]
        assert symbols.count("loop") > max(10, len(symbols) / 2)
