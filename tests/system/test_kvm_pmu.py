# SPDX-License-Identifier: GPL-2.0-or-later
"""KVM's own PMU, which on AMD a guest can use unless QEMU hides it."""

import pytest
from perf_tool import NOT_SUPPORTED, SYSFS, WORKLOAD, stat, values
from platforms import on, on_both_hosts
from pytest import approx
from test_doctor import doctor

pytestmark = on("x86")

MEMORY_MIB = 256
LOOP = f"{WORKLOAD} loop 1e8"
# What "pmu=off" gave a guest before it hid anything: the counters, but no PerfMonV2.
AS_IN_0_3_0 = ["-cpu", "host,pmu=on,perfmon-v2=off"]
# Copies the first event select to the standard output, after writing 0xc0 to it.
PROBE = """
    modprobe msr allow_writes=on
    for msr in 0xc0010000 0xc0010200; do
        printf '\\xc0\\0\\0\\0\\0\\0\\0\\0' |
            dd of=/dev/cpu/0/msr bs=8 oflag=seek_bytes seek=$((msr)) status=none
        dd if=/dev/cpu/0/msr bs=8 count=1 iflag=skip_bytes skip=$((msr)) status=none
    done
"""


def can_program_counters(guest):
    """As a hostile guest would, whatever its kernel found at boot."""
    return any(guest.run(PROBE).stdout_bytes)


def requests(guest):
    return guest.qmp("query-virtio-perf")["totals"]["requests"]


def cycles_go_to_the_device(guest):
    before = requests(guest)
    assert values(stat(guest, f"-e cycles:u {LOOP}")) == [approx(1e8, rel=0.002)]
    return requests(guest) > before


def verdicts(host, guest):
    """What doctor says of the PMU called cpu, on the host and in the guest."""
    subject = f"cpu of user root, pid {guest.qemu_pid}, guest {guest.name}"
    return doctor(host)[1].get(subject, ["ok"])[0], doctor(guest)[1]["cpu"][0]


def test_with_pmu_off_every_event_meets_the_policy(emulated_host, emulated_guest):
    assert emulated_host.read("/sys/module/kvm/parameters/enable_pmu") == b"Y\n"
    assert cycles_go_to_the_device(emulated_guest)
    assert values(stat(emulated_guest, "-e rc1,r00c0:u true"))[0] == NOT_SUPPORTED
    assert b'denied: event "rc1"' in emulated_guest.read(f"{SYSFS}/virtio_perf/last_refusal")
    assert not can_program_counters(emulated_guest)
    assert verdicts(emulated_host, emulated_guest) == ("ok", "ok")


@on_both_hosts
@pytest.mark.parametrize(
    ("cpu", "state", "verdict"),
    [("host,pmu=on", "requested", "note"), ("host", "implied", "PROBLEM")],
)
def test_doctor_tells_of_it_at_both_ends(emulated_host, cleanup, cpu, state, verdict):
    guest = cleanup(emulated_host.start_guest(memory_mib=MEMORY_MIB, qemu_args=["-cpu", cpu]))
    assert guest.qmp("query-virtio-perf")["native-pmu"] == state
    assert not cycles_go_to_the_device(guest)
    assert verdicts(emulated_host, guest) == (verdict, verdict)


def test_qemu_starts_with_no_cpu_as_when_libvirt_probes_it(emulated_host):
    qemu = "qemu-system-x86_64 -M none -accel kvm -nodefaults -display none -monitor stdio"
    assert "enabled" in emulated_host.run(f"printf 'info kvm\\nquit\\n' | {qemu}").stdout


@on(also=["x86"])
def test_a_saved_guest_keeps_the_pmu_that_it_booted_with(emulated_host, cleanup):
    guest = cleanup(emulated_host.start_guest(memory_mib=MEMORY_MIB, qemu_args=AS_IN_0_3_0))
    pmu_off = ["-cpu", "host,pmu=off"]
    guest.migrate(*pmu_off, live=False)
    assert guest.qmp("query-virtio-perf")["native-pmu"] == "until-reset"
    assert not cycles_go_to_the_device(guest)
    assert can_program_counters(guest)
    assert verdicts(emulated_host, guest) == ("PROBLEM", "PROBLEM")

    guest.reboot()
    guest.migrate(*pmu_off, live=False)
    assert guest.qmp("query-virtio-perf")["native-pmu"] == "off"
    assert cycles_go_to_the_device(guest)
    assert not can_program_counters(guest)


@on(also=["x86"])
def test_a_host_that_is_a_guest_offers_no_hardware_events(emulated_host, cleanup):
    host = cleanup(emulated_host.start_guest(pmu="vpmu", memory_mib=MEMORY_MIB))
    # It has no guests, so this should be 0.
    assert stat(host, f"-e instructions:uG {LOOP}")[0].value >= 1e8

    _, findings = doctor(host, "--broker=")
    assert "the host is itself a VM" in findings["cycles"][1]
    assert (findings["cycles"][0], findings["vcpu_clock"][0]) == ("PROBLEM", "ok")
    refusal = host.run("virtio-perf record -o /dev/null -e cycles -- true", check=False)
    assert "the host is itself a VM" in refusal.stderr
