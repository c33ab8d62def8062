# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-perf doctor names the cause, on a host and in a guest."""

import re

import host_pmu
import pytest
from platforms import on, on_both_hosts

from rig.hosts import start_host

pytestmark = on_both_hosts

POLICY = "[events]\nallow = cycles; vcpu_clock; vcpu_switches\n[limits]\ncounters = 1\n"
CAUSES = {"denied", "host cannot count", "over limit", "no device"}


def doctor(machine, *words, **options):
    """Its exit status, and for each subject the verdict and the text."""
    result = machine.run(["virtio-perf", "doctor", *words], check=False, **options)
    lines = re.findall(r"^(ok|note|UNTESTED|PROBLEM) +(.*?): (.*)$", result.stdout, re.MULTILINE)
    assert lines, result.stdout + result.stderr
    return result.status, {subject: (verdict, text) for verdict, subject, text in lines}


def causes_in(text):
    return {cause for cause in CAUSES if cause in text}


def refusal(guest, event, cause):
    """Checks that doctor and the kernel log both give this cause, and no other."""
    guest.run("dmesg --clear")
    status, findings = doctor(guest, event)
    verdict, text = findings[event]
    assert (status, verdict, causes_in(text)) == (1, "PROBLEM", {cause})
    log = guest.run("dmesg").stdout
    assert causes_in(log) == {cause}
    assert text in log
    return text


@pytest.fixture(scope="module")
def guest():
    with start_host("tcg") as host:
        yield host.start_guest(policy=POLICY, device_options="broker=")


def test_denied_gives_the_line_to_ask_for(guest):
    assert "allow = vcpu_faults" in refusal(guest, "vcpu_faults", "denied")
    status, findings = doctor(guest, "vcpu_clock")
    assert (status, findings["vcpu_clock"]) == (0, ("ok", "counts"))
    assert "vcpu_faults" in findings["last refusal"][1]


def test_host_cannot_count(guest):
    assert "KVM" in refusal(guest, "cycles", "host cannot count")


def test_over_limit(guest):
    holder = "perf stat -e virtio_perf/vcpu_clock/ sh -c 'echo holding; sleep 600'"
    with guest.start(holder) as perf:
        perf.wait_for_output("holding")
        assert "counters" in refusal(guest, "vcpu_switches", "over limit")
        guest.run("for _ in $(seq 12); do virtio-perf doctor vcpu_switches || true; done")
        assert guest.run("dmesg").stdout.count("over limit") == 5


def test_the_guests_own_setting_is_not_blamed_on_the_host(guest):
    status, findings = doctor(guest, "vcpu_clock", user="user")
    text = findings["vcpu_clock"][1]
    assert (status, causes_in(text)) == (1, set())
    assert "perf_event_paranoid is 3" in text


def test_verify_passes_nothing_that_it_cannot_count(guest):
    status, findings = doctor(guest, "--verify")
    del findings["device"], findings["driver"]
    assert status == 3
    assert {verdict for verdict, _ in findings.values()} == {"UNTESTED"}
    assert causes_in(findings["cycles in multiplications"][1]) == {"host cannot count"}
    assert causes_in(findings["instructions in multiplications"][1]) == {"denied"}


def test_no_driver_and_no_device(guest):
    guest.run("rmmod virtio_perf")
    try:
        status, findings = doctor(guest)
        assert (status, findings["device"][0]) == (1, "ok")
        assert "modprobe virtio_perf" in findings["driver"][1]

        guest.run(f"echo 1 >/sys/bus/pci/devices/{findings['device'][1].split()[-1]}/remove")
        guest.run("dmesg --clear; modprobe virtio_perf")
        status, findings = doctor(guest)
        assert (status, causes_in(findings["device"][1])) == (1, {"no device"})
        assert causes_in(guest.run("dmesg").stdout) == {"no device"}
    finally:
        guest.run("echo 1 >/sys/bus/pci/rescan; modprobe virtio_perf")


@on("x86", also=["x86-smp"])
def test_verify_passes_every_row_on_x86(emulated_guest):
    status, findings = doctor(emulated_guest, "--verify")
    rows = [verdict for subject, (verdict, _) in findings.items() if " in " in subject]
    assert (status, rows) == (0, ["ok"] * 8)


@on("arm64")
def test_verify_passes_what_arm64_can_count(emulated_guest):
    status, findings = doctor(emulated_guest, "--verify")
    del findings["device"], findings["driver"]
    for event in ("instructions", "cycles"):
        verdict, text = findings.pop(f"{event} in multiplications")
        assert verdict == "ok"
        assert int(text.split()[1].rstrip(",")) == pytest.approx(6_000_000, rel=1e-4)
    # That PMU has no branch or cache events.
    assert status == 3
    assert {verdict for verdict, _ in findings.values()} == {"UNTESTED"}


def test_healthy_host_and_guest(emulated_host, emulated_guest):
    status, findings = doctor(emulated_host)
    assert status == 0
    subjects = ["KVM", "broker", "filler", "PMU", "cycles", "instructions", "vcpu_clock"]
    assert [findings[subject][0] for subject in subjects] == ["ok"] * len(subjects)
    assert f"user root, pid {emulated_guest.qemu_pid}, guest {emulated_guest.name}" in findings
    assert doctor(emulated_guest)[0] == 0


def test_host_without_privilege_or_broker(emulated_host):
    status, findings = doctor(emulated_host, "--broker=/run/none.sock", user="user")
    assert status == 1
    assert "/run/none.sock" in findings["broker"][1]
    assert "start virtio-perf-broker" in findings["cycles"][1]


@on("arm64")
def test_a_mediated_pmu_is_named_everywhere(emulated_host, cleanup):
    mediated = host_pmu.environment(emulated_host, mediated=1)
    status, findings = doctor(emulated_host, "--broker=", env=mediated)
    assert status == 1
    assert "mediated PMU" in findings["cycles"][1]
    assert findings["vcpu_clock"][0] == "ok"

    guest = cleanup(emulated_host.start_guest(device_options="broker=", env=mediated))
    assert "mediated PMU" in refusal(guest, "cycles", "host cannot count")
    assert "mediated PMU" in guest.qemu_log


@on("arm64")
def test_verify_catches_wrong_counts(emulated_host, cleanup):
    """With this double every event counts nanoseconds: three for each round."""
    double = host_pmu.environment(emulated_host, slots=4)
    guest = cleanup(emulated_host.start_guest(device_options="broker=", env=double))
    status, findings = doctor(guest, "--verify")
    assert status == 1
    assert "UNTESTED" not in {verdict for verdict, _ in findings.values()}
    for subject in ("branches in multiplications", "L1-dcache-load-misses in loads from 4 KiB"):
        assert findings[subject][0] == "PROBLEM"
