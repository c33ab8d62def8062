# SPDX-License-Identifier: GPL-2.0-or-later
"""The host's events in the guest's ftrace, and vm_exits."""

import re
import struct

import host_events
import pytest
from host_events import EXITS, HOG, POLICY, SETTLE, TRACEFS, trace
from host_view import stalled_broker
from perf_tool import RECORD, SYSFS, WORKLOAD, stat
from pytest import approx

from rig.hosts import start_host

EVENTS = f"{TRACEFS}/events/virtio_perf"
READER = "pci_generic_config_read"
# All that an operator could list by mistake, but none of the guest's own addresses.
CARELESS = """
[tracepoint sched:sched_switch]
fields = prev_comm; prev_pid; next_comm; next_pid
[tracepoint sched:sched_stat_runtime]
fields = comm; pid; runtime
[tracepoint sched:sched_waking]
fields = comm; pid
[tracepoint kmem:kmalloc]
fields = call_site; ptr; node
[tracepoint raw_syscalls:sys_enter]
fields = id; args
[tracepoint kvm:kvm_exit]
fields = exit_reason
[tracepoint kvm:kvm_mmio]
fields = len; gpa
"""
# Unlike any count or length that a record has.
FIRST_PID = 3_141_000


@pytest.fixture(scope="module")
def host():
    """Its own, since these tests load it and restart its broker."""
    with start_host("emulated") as host:
        host.run(f"sysctl kernel.pid_max=4194304 kernel.ns_last_pid={FIRST_PID}")
        yield host


@pytest.fixture(scope="module")
def module_guest(host):
    sandbox = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
    options = {"user": "user", "memory_mib": 256, "qemu_args": ["-sandbox", sandbox]}
    return host.start_guest(policy=POLICY, **options)


@pytest.fixture
def guest(host, module_guest):
    yield module_guest
    module_guest.run(f"cd {TRACEFS}; echo 0 >events/enable; echo >kprobe_events; echo >trace")
    assert status(module_guest)["tracepoints"] == []
    set_policy(host, module_guest, POLICY)


def set_policy(host, guest, text):
    host.write(f"{guest.directory}/policy.conf", text)
    guest.qmp("virtio-perf-load-policy")


def status(guest):
    return guest.qmp("query-virtio-perf")["host-trace"]


def enable(guest, event="", **options):
    return guest.run(f"echo 1 >{TRACEFS}/tracing_on; echo 1 >{EVENTS}/{event}/enable", **options)


def reads_in(text):
    """The workload's exits. An interrupt of the host can make one more in the same function."""
    return len(re.findall(f"DABT_LOW .*ip={READER}\\+", text))


def wait_for_note(guest, text):
    guest.wait_until(lambda: text in guest.read(f"{TRACEFS}/trace").decode(), text)


def test_each_gap_has_its_preemption(host, guest):
    gaps = host_events.gaps_with_their_preemptions(host, guest, 6e7)
    assert len(gaps) >= 5
    for mark, before in gaps:
        length = mark.number("gap")
        inside = [it for it in before if it.time_ns > mark.written_ns - length - 100_000]
        assert sum(it.number("length") for it in inside) == approx(length, rel=0.1)
        last = inside[-1]
        assert 0 < last.written_ns - last.time_ns - last.number("length") < 150_000
        assert not any(it.number("lost") for it in inside)


def test_exits_have_reasons(guest):
    host_events.check_exit_reasons(guest, "DABT_LOW", READER)


def test_exits_by_mode(guest):
    host_events.check_exits_by_mode(guest)


def test_a_trace_has_its_last_moments(guest):
    enable(guest, "vm_exit")
    guest.run(f"{WORKLOAD} exits 800; echo 0 >{EVENTS}/vm_exit/enable")
    text = guest.read(f"{TRACEFS}/trace").decode()
    assert reads_in(text) == 800


def test_a_tool_gets_the_last_moments_of_its_command(guest):
    events = trace(guest, "vm_exit", f"exec {WORKLOAD} exits 320")
    assert reads_in("\n".join(event.text for event in events)) == 320
    guest.run(f"{RECORD} -a -e virtio_perf:vm_exit -o /tmp/p {WORKLOAD} exits 32")
    assert reads_in(guest.run("perf script -i /tmp/p").stdout) == 32


def test_wakeups_faults_and_other_tracepoints(guest):
    script = (
        f"sleep 0.3; {WORKLOAD} exits 160; head -c 24M /dev/zero >/dev/shm/fresh; {SETTLE};"
        "rm /dev/shm/fresh"
    )
    events = trace(guest, "vcpu_wakeup host_page_fault host_event", script)
    halts = [it.number("halted") for it in events if it.name == "vcpu_wakeup"]
    assert 0.15e9 < sum(halts) < 1e9
    assert {it.number("slept") for it in events if it.name == "vcpu_wakeup"} - {0} == {1}

    faults = [it.field("ip") for it in events if it.name == "host_page_fault"]
    assert faults and not any(READER in place for place in faults)

    others = [it.text for it in events if it.name == "host_event"]
    assert sum(text.startswith("kvm:kvm_mmio type=1 len=4 gpa=0x40100") for text in others) == 160


def test_a_withheld_sleep_is_unknown(host, guest):
    set_policy(host, guest, "[tracepoint kvm:kvm_vcpu_wakeup]\nfields = ns\n")
    events = trace(guest, "vcpu_wakeup", f"sleep 0.1; {SETTLE}")
    assert {it.number("slept") for it in events} == {-1}


def test_delivery_does_not_feed_itself(host, guest):
    enable(guest)
    host.run("sleep 1")
    before = status(guest)["records"]
    host.run("sleep 2")
    # A loop would make several records in each of the broker's 200 rounds.
    assert status(guest)["records"] - before < 200


def test_what_is_lost_is_counted(host, guest):
    lost_before = status(guest)["lost"]
    enable(guest, "vm_exit")
    with stalled_broker(host):
        guest.run(f"{WORKLOAD} exits 4000")
    text = guest.run(f"{SETTLE}; echo 0 >{EVENTS}/enable; cat {TRACEFS}/trace").stdout

    lost = sum(map(int, re.findall(r"lost=(\d+)", text)))
    assert lost > 500
    # Some of what was lost are exits of other code.
    assert 4000 <= reads_in(text) + lost < 4500
    assert status(guest)["lost"] - lost_before == lost
    assert int(guest.read(f"{SYSFS}/virtio_perf/lost_host_events")) == lost_before + lost


def test_a_denied_event_fails_visibly(host, guest):
    set_policy(host, guest, "[tracepoint kvm:kvm_exit]\nfields = guest_rip\n")
    advice = "ask the host's operator for [tracepoint kvm:kvm_exit] fields = exit_reason"

    assert enable(guest, "vm_exit", check=False).status
    assert advice in guest.read(f"{SYSFS}/virtio_perf/last_refusal").decode()
    assert guest.run("perf record -o /tmp/p -e virtio_perf:vm_exit true", check=False).status
    assert any(advice in event.text for event in trace(guest, "vm_exit", "sleep 0.1"))
    assert enable(guest, "host_event", check=False).status
    assert 'tracepoint "kvm:kvm_exit" is not allowed by /run' in guest.qemu_log


def test_a_reload_stops_an_event_and_another_resumes_it(host, guest):
    enable(guest, "vm_exit")
    assert status(guest)["tracepoints"] == ["kvm:kvm_exit"]
    set_policy(host, guest, "[events]\nallow = cycles\n")
    stopped = status(guest)
    assert stopped["tracepoints"] == []
    wait_for_note(guest, '"kvm:kvm_exit" is not allowed')
    assert status(guest) == stopped

    set_policy(host, guest, POLICY)
    guest.wait_until(lambda: status(guest)["records"] > stopped["records"], "new records")


def test_vm_exits_names_the_function(guest):
    host_events.check_exit_profile(guest, READER, "exits", 90)


def test_vm_exits_leaves_out_the_devices_own(guest):
    # The first run also faults its pages in.
    guest.run(f"{WORKLOAD} exits 16")
    [count] = stat(guest, f"-e {EXITS} {WORKLOAD} exits 1600")
    assert count.value == approx(1600, abs=100)
    host_events.check_own_exits_are_left_out(guest)


def received_buffers(guest, while_tracing):
    """Each eventq buffer of host events and each response, as the driver gets them."""
    probes = [
        "p:eventq virtio_perf:vperf_host_trace size=$arg3 words=+0($arg2):x64[15]",
        r"r:response virtio_perf:vperf_request size=\0x100:x64 words=+0($arg2):x64[32]",
    ]
    guest.run(f"cat >{TRACEFS}/kprobe_events", stdin="\n".join([*probes, ""]).encode())
    guest.run(f"echo 1 >{TRACEFS}/events/kprobes/enable")
    for event in ("vcpu_preempt", "vm_exit", "host_event"):
        enable(guest, event)
    while_tracing()
    text = guest.run(f"echo 0 >{TRACEFS}/events/enable; cat {TRACEFS}/trace").stdout
    buffers = [
        b"".join(struct.pack("<Q", int(word, 16)) for word in words.split(","))[: int(size, 16)]
        for size, words in re.findall(r"size=(\w+) words=\{(.*)\}", text)
    ]
    return buffers, text


def test_nothing_of_the_host_or_of_a_neighbour_arrives(host, guest, cleanup):
    neighbour = cleanup(host.start_guest("neighbour", memory_mib=256, policy=CARELESS))
    host.write("/tmp/careless.conf", CARELESS)
    host.run("cp /bin/bash /tmp/secret-hog")
    host.stop_broker()
    host.start_broker("--policy=/tmp/careless.conf", wide_ceiling=False)
    set_policy(host, guest, CARELESS)
    enable(neighbour, "vm_exit")

    def work():
        hog = ["/tmp/secret-hog", "-c", HOG]
        with host.start(hog), neighbour.start(f"{WORKLOAD} exits 1600") as noise:
            guest.run(f"{WORKLOAD} loop 3e7")
            noise.wait()

    buffers, text = received_buffers(guest, work)
    everything = b"".join(buffers)
    for seen in ("vcpu_preempt:", "vm_exit:", "sched:sched_stat_runtime runtime=", "sys_enter id="):
        assert seen in text
    assert "no policy can allow sched:sched_waking" in text
    assert '"call_site" is wide enough for an address' in host.broker.stderr

    assert "gpa=0x40100" not in text
    for name in (b"secret", b"qemu", b"CPU 0", b"KVM", b"swapper", b"kworker", b"neighbour"):
        assert name not in everything
    pids = {int(pid) for pid in host.run("ps -eLo tid=").stdout.split() if int(pid) > FIRST_PID}
    assert guest.qemu_pid in pids
    assert not pids & {number for [number] in struct.iter_unpack("<I", everything)}
    # Every address on arm64, the kernel's or a program's, has one of these on top.
    tops = {top for [_, top] in struct.iter_unpack("<II", everything) if top != 0xFFFFFFFF}
    assert not [top for top in tops if top >> 16 == 0xFFFF or top in range(0xAAAA, 0x10000)]
    print(f"{len(everything)} bytes in {len(buffers)} buffers")


def test_the_brokers_death_is_reported(host, guest):
    host.stop_broker()
    host.start_broker()
    enable(guest, "vcpu_preempt")
    host.stop_broker()
    wait_for_note(guest, "start virtio-perf-broker")
    assert status(guest)["tracepoints"] == []
    host.start_broker()


def test_tracing_outlives_the_device_and_the_host(guest):
    def assert_exits_arrive():
        script = f"echo >{TRACEFS}/trace; {WORKLOAD} exits 16; {SETTLE}; cat {TRACEFS}/trace"
        assert reads_in(guest.run(script).stdout) == 16

    enable(guest, "vm_exit")
    driver = "/sys/bus/virtio/drivers/virtio_perf"
    guest.run(f"cd {driver}; device=$(echo virtio*); echo $device >unbind; echo $device >bind")
    assert_exits_arrive()
    guest.migrate()
    guest.wait_until(lambda: status(guest)["tracepoints"], "the driver to start it again")
    assert_exits_arrive()
    host_events.check_own_exits_are_left_out(guest)
    assert "in use" in guest.run("rmmod virtio_perf", check=False).stderr
    guest.run(f"echo 1 >{EVENTS}/vcpu_preempt/enable; echo 0 >{EVENTS}/vm_exit/enable")
    guest.run("rmmod virtio_perf && modprobe virtio_perf")
