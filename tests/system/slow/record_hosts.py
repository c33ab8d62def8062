# SPDX-License-Identifier: GPL-2.0-or-later
"""record while guests start and migrate, on other hosts, and beside Debian's own QEMU."""

import re
import signal

from monitoring import stat
from perf_tool import WORKLOAD
from profile_tool import EXIT, fetch, record, start_recording, together, workload
from pytest import approx

from rig.hosts import start_host

PERIOD = "1000003"
ON_EACH_VCPU = f"taskset -c 0 {WORKLOAD} loop 5e8 & taskset -c 1 {WORKLOAD} split 5e8; wait"


def test_a_guest_that_starts_and_migrates(cleanup, tmp_path):
    host = cleanup(start_host("emulated", broker=False))
    steady = host.start_guest("steady", memory_mib=256, agent=True)
    recorder = cleanup(start_recording(host, "-g", "-c", PERIOD))

    mover = host.start_guest("mover", memory_mib=256, agent=True)
    recorder.wait_for_output("guest mover is active from here on")
    mover.run([WORKLOAD, "loop", "2e8"])
    work = cleanup(steady.start([WORKLOAD, "loop", "1e9"]))
    mover.migrate()
    moved = f"mover(pid:{mover.qemu_pid})"
    recorder.wait_for_output(f"guest {moved} is active from here on")
    mover.run([WORKLOAD, "loop", "3e8"])
    work.wait()
    recorder.signal(signal.SIGINT)
    recorder.wait()

    recording = fetch(host, tmp_path, recorder.stderr)
    assert "guest mover is passive from here on" in recording.messages
    assert not re.search("steady|were lost", recording.messages)
    for guest, samples in ("steady", 1000), ("mover", 200), (re.escape(moved), 300):
        assert recording.count(f"^{guest};.*;main;loop$") == approx(samples, rel=0.03)


def check_two_vcpus(host, directory, cpus):
    guest = host.start_guest("wide", smp=2, memory_mib=256, agent=True)
    with start_recording(host, "-g", "-e", "cpu-clock", "-F", "100") as recorder:
        host.wait_until(lambda: re.search("1 active|is active", recorder.stderr), "its agent")
        guest.run(f"{ON_EACH_VCPU}; {WORKLOAD} exits 2e4")
        recorder.signal(signal.SIGINT)
        recorder.wait()
    recording = fetch(host, directory, recorder.stderr)
    assert "passive" not in recording.messages
    rows = recording.rows("vcpu,function")
    # Each runs for half a second, or for twice that while two CPUs take turns.
    samples = 50 * cpus
    assert rows["0", "loop", WORKLOAD] == approx(samples, rel=0.15)
    assert rows["1", "hot", WORKLOAD] == approx(0.75 * samples, rel=0.15)
    assert not {("1", "loop", WORKLOAD), ("0", "hot", WORKLOAD)} & set(rows)
    assert recording.count(";main;split;(calls_hot;)?hot$") == rows["1", "hot", WORKLOAD]
    assert recording.count(";main;split;hot$") <= 2
    assert recording.count(rf"^wide;virtio-perf-wor;.*_\[k\];{re.escape(EXIT)};.*_\[hu\]")
    return recording


def test_two_cpus(cleanup, tmp_path):
    host = cleanup(start_host("emulated", broker=False, cpus=2))
    recording = check_two_vcpus(host, tmp_path, cpus=2)
    assert set(recording.rows("cpu")) == {("0",), ("1",)}

    # With hardware events, and nothing from the guest.
    command = ["in-guest", "wide", "sh", "-c", ON_EACH_VCPU]
    passive = record(host, tmp_path, "--passive", "-F", "100", "--", *command)
    rows = passive.rows("vcpu,cpu,context")
    places = [(vcpu, cpu) for vcpu, cpu, context in rows if context == "guest-user"]
    assert [set(each) for each in zip(*places, strict=True)] == [{"0", "1"}] * 2


def test_x86(cleanup, tmp_path):
    host = cleanup(start_host("emulated", arch="x86-64", broker=False))
    check_two_vcpus(host, tmp_path, cpus=1)
    passive = record(host, tmp_path, "--passive", "--", "in-guest", "wide", WORKLOAD, "loop", "5e8")
    assert passive.count(r"^wide;\[user\]$") > passive.count("") / 2
    guest = stat(host, "--", "in-guest", "wide", WORKLOAD, "exits", "1e3")["guests"]["wide"]
    assert guest["exits_per_second"] * guest["seconds"] > 1e3
    assert guest["guest_percent"] > 0 and guest["ipc"] == approx(1, abs=0.01)


def test_debians_qemu(cleanup, tmp_path):
    host = cleanup(start_host("emulated", broker=False, packages=["qemu-system-arm"]))
    # Ours lies over it.
    qemu = "/usr/bin/qemu-system-aarch64"
    host.run(f"mount -m -o ro /dev/vda /mnt/debian && mount --bind /mnt/debian{qemu} {qemu}")
    assert "virtio-perf" not in host.run([qemu, "-device", "help"]).stdout
    assert "(Debian " in host.run([qemu, "--version"]).stdout
    guest = host.start_guest("stock", pmu="none", qemu_args=["-name", "debug-threads=off"])
    command = together(workload(guest, "loop 5e8"))

    row = stat(host, "-e", "instructions:u", "--", *command)["guests"]["stock"]
    assert (row["vcpus"], row["kvm"]) == (1, True)
    assert row["counts"]["instructions:u"] == approx(5e8, rel=0.002)
    recording = record(host, tmp_path, "-g", "-c", PERIOD, "--", *command)
    assert recording.count(r"^stock;\[user\]$") == approx(500, rel=0.01)
    assert recording.rows("guest,vcpu,context")["stock", "0", "guest-user"] >= 495
