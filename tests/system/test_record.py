# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-perf record, on a host and guests whose kernels have the same addresses."""

import re
import signal
import struct
from types import SimpleNamespace

import pytest
from agent_tool import restart_agent, stop_agent
from perf_tool import WORKLOAD
from platforms import arm64_then_x86
from profile_tool import EXIT, RECORDING, fetch, record, start_recording, together, workload
from pytest import approx
from trace_tool import GREETING, frame, play_agent

pytestmark = arm64_then_x86

HOSTILE_NAME = "<b>a;b\033[2J"
PASSIVE = re.escape("<b>a\\x3bb\\x1b[2J")
LOADS = {"first": 2e9, "second": 1.2e9, PASSIVE: 0.8e9}
# A cycle is an instruction, and the CPU runs 1e9 of them a second.
PERIOD = 1e9 / 997
NAMES, STACKS = 16, 17
MASKED = re.escape("[interrupts off]_[k]")


@pytest.fixture(scope="module")
def vms(platform):
    same = {"kernel_args": ["nokaslr"]}
    with platform.start_host(broker=False, **same) as host:
        yield SimpleNamespace(
            host=host,
            first=host.start_guest("first", agent=True, **same),
            second=host.start_guest("second", agent=True, **same),
            passive=host.start_guest(pmu="none", qemu_args=["-name", HOSTILE_NAME], **same),
        )


@pytest.fixture(scope="module")
def loads(vms, tmp_path_factory):
    command = together(
        workload(vms.first, f"split {LOADS['first']}"),
        workload(vms.second, f"loop {LOADS['second']}"),
        workload(vms.passive, f"loop {LOADS[PASSIVE]}"),
    )
    return record(vms.host, tmp_path_factory.mktemp("loads"), "-g", "--", *command)


@pytest.fixture(scope="module")
def upheaval(vms, loads, tmp_path_factory):
    """The first guest works on, while the second dies and a new one starts."""
    host = vms.host
    kallsyms = f"--kallsyms=pid:{vms.passive.qemu_pid}=/proc/kallsyms"
    with start_recording(host, "-g", "--host-tasks", "-c", "100003", kallsyms) as recorder:
        host.run([WORKLOAD, "yield", "2e4"])
        vms.passive.run([WORKLOAD, "yield", "2e4"])
        vms.second.run([WORKLOAD, "loop", "5e7"])
        vms.second.stop()
        with host.start_guest("newcomer", pmu="none", wait=False):
            vms.first.run([WORKLOAD, "exits", "8e3"])
        vms.first.run([WORKLOAD, "loop", "1e8"])
        recorder.signal(signal.SIGINT)
        recorder.wait()
    return fetch(host, tmp_path_factory.mktemp("upheaval"), recorder.stderr)


def test_each_guest_has_its_share(loads):
    assert "3 guests, 2 active" in loads.messages
    total = loads.count("")
    for guest, load in LOADS.items():
        share, truth = loads.count(f"^{guest};") / total, load / sum(LOADS.values())
        print(f"{guest}: {share:.2%} of {total} samples, for {truth:.2%}")
        assert share == approx(truth, abs=0.03)


def test_active_guests_name_functions_and_callers(loads):
    hot = loads.count("^first;virtio-perf-wor;.*;main;split;calls_hot;hot$")
    cold = loads.count("^first;virtio-perf-wor;.*;main;split;calls_cold;cold$")
    assert hot == approx(0.75 * LOADS["first"] / PERIOD, rel=0.03)
    assert cold == approx(0.25 * LOADS["first"] / PERIOD, rel=0.05)
    assert loads.count("^second;.*;main;loop$") == approx(LOADS["second"] / PERIOD, rel=0.03)
    assert re.search(r"first +guest-user .* hot .*\n +<- calls_hot <- split", loads.report())


def test_passive_guest_has_user_and_kernel(loads):
    assert loads.count(rf"^{PASSIVE};\[user\]$") == approx(LOADS[PASSIVE] / PERIOD, rel=0.03)
    assert loads.count(rf"^{PASSIVE};\[kernel\]_\[k\]$")
    assert "\033" not in loads.report() + loads.messages


def test_samples_say_where_they_were(loads, platform):
    rows = loads.rows("guest,vcpu,cpu,context")
    places = [str(number) for number in range(platform.cpus)]

    def count(context):
        return sum(rows.get(("first", vcpu, cpu, context), 0) for vcpu in places for cpu in places)

    assert count("guest-user") >= loads.count(";(hot|cold)$")
    assert count("host-kernel")
    assert {cpu for _, _, cpu, _ in rows} == set(places)
    assert not loads.count(r"^\[host\]")


def test_one_stack_from_main_into_qemu(upheaval):
    in_qemu = rf"{re.escape(EXIT)};.*;kvm_cpu_exec_\[hu\];.*pci_host_config_read_common_\[hu\]"
    joined = rf"^first;virtio-perf-wor;.*;main;.*;{MASKED};pci_\w+_\[k\];{in_qemu}"
    assert upheaval.count(joined) >= 10
    assert upheaval.count(joined) >= 0.95 * upheaval.count(f"^first;.*{in_qemu}")


def test_code_with_interrupts_off_gets_no_kernel_callers(upheaval):
    assert upheaval.count(MASKED) >= 10
    assert not upheaval.count(rf"_\[k\];.*{MASKED}")


def test_kernels_with_the_same_addresses(vms, upheaval):
    first_lines = ["head", "-20", "/proc/kallsyms"]
    assert vms.host.run(first_lines).stdout == vms.passive.run(first_lines).stdout

    # The host and the passive guest have run the same program.
    host = r"^\[host\];virtio-perf-wor;.*_\[hk\]$"
    guest = rf"^{PASSIVE};[^;[]*_\[k\]$"
    assert upheaval.count(host) > 50
    assert upheaval.count(guest) == approx(upheaval.count(host), rel=0.4)
    assert upheaval.count(rf"^{PASSIVE};.*sched_yield_\[k\]")
    assert not upheaval.count(rf"^{PASSIVE};.*sched_yield_\[hk\]")
    assert not upheaval.count(r"^\[host\];.*_\[k\]")
    assert not upheaval.count(r"^first;.*sched_yield")
    # KVM's own functions are in both kernels, and run in one.
    assert upheaval.count(r"kvm_arch_vcpu_ioctl_run_\[hk\]")
    assert not upheaval.count(r"kvm_arch_vcpu_ioctl_run_\[k\]")


def test_guests_that_come_and_go_spoil_nothing(upheaval, platform):
    assert "guest second is passive from here on" in upheaval.report()
    assert upheaval.count("^newcomer;")
    assert upheaval.count(r"^second;(.*;loop|\[user\])$") >= 0.97 * 5e7 / 100003
    # Each period starts with the instructions in which the guest takes its stack.
    stack = 15000 if platform.is_x86 else 6000
    assert upheaval.count("^first;.*;main;loop$") == approx(1e8 / (100003 - stack), rel=0.03)


def test_a_guest_that_lies_misnames_only_its_own_samples(vms, upheaval, tmp_path):
    """It claims every moment of every vCPU, and then breaks the protocol. Then it reforms."""
    liar = vms.first
    names = b"\x01kvm_vcpu_ioctl_[hk];\x1b[2J\0<script>\0" + b"\x02=cmd()\0\0"
    claims = b"".join(struct.pack("<QQIIQI", 0, 2**62, vcpu, 2, 1, 1) for vcpu in range(64))
    stop_agent(liar)
    opening = GREETING + frame(STACKS) + frame(NAMES, names)
    with (
        play_agent(liar, opening, forever=frame(STACKS, claims)),
        start_recording(vms.host, "-g", "-c", "1000003") as recorder,
    ):
        vms.passive.run([WORKLOAD, "loop", "2e8"])
        # Renamed, so that no frame is sent in part.
        liar.write("/tmp/malformed", frame(STACKS, claims[:-1]))
        liar.run("mv /tmp/malformed /tmp/forever")
        recorder.wait_for_output("first is passive from here on: its agent sent a malformed stack")
        with restart_agent(liar):
            recorder.wait_for_output("guest first is active from here on")
            liar.run([WORKLOAD, "loop", "1e8"])
            recorder.signal(signal.SIGINT)
            recorder.wait()
    lies = fetch(vms.host, tmp_path, recorder.stderr)
    lie = re.escape(r"=cmd();kvm_vcpu_ioctl_\x5bhk]\x3b\x1b[2J_[k]")
    assert lies.count(f"^first;{lie}") == lies.count("cmd") > 10
    assert lies.count(rf"^{PASSIVE};\[user\]$") == approx(200, abs=6)
    assert lies.count("^first;.*;main;loop$") == approx(100, abs=4)
    samples, seconds = re.match(r"(\d+) samples in (\S+) s", lies.report()).groups()
    assert int(samples) <= float(seconds) * 1000


def test_refusals(vms):
    for arguments, status, message in [
        ("nobody", 1, 'is called "nobody"'),
        ("-e cycles:u", 1, "no modifier"),
        ("-e cycles,instructions", 2, "one event"),
        ("-e LLC-loads", 1, "cannot sample it"),
        ("-F 0", 2, "-F takes"),
        ("--kallsyms /etc/passwd", 1, "line 1 is not"),
    ]:
        result = vms.host.run(f"virtio-perf record -o /tmp/refused {arguments}", check=False)
        assert (result.status, message in result.stderr) == (status, True), result.stderr
    result = vms.host.run("virtio-perf record -o /tmp/refused", user="user", check=False)
    assert "run as root" in result.stderr
    vms.host.run("test ! -e /tmp/refused")


def test_full_disk_with_the_clock(vms, tmp_path):
    vms.host.run("mkdir /tmp/small; mount -t tmpfs -o size=32k none /tmp/small")
    options = ["--passive", "-e", "cpu-clock", "-F", "600", "-o", "/tmp/small/recording.pb"]
    command = together(workload(vms.passive, "loop 2e9"))
    result = vms.host.run(["virtio-perf", "record", *options, "--", *command], check=False)
    assert result.status == 1
    assert "No space left on device; it holds the recording up to here" in result.stderr
    vms.host.run(["cp", "/tmp/small/recording.pb", RECORDING])
    cut = fetch(vms.host, tmp_path, result.stderr, is_finished=False)
    assert "ns of cpu-clock" in cut.report()
    assert cut.count(rf"^{PASSIVE};\[user\]$") > 100
