# SPDX-License-Identifier: GPL-2.0-or-later
"""A device that nobody uses costs nothing."""

import pytest
from perf_tool import RECORD, STAT, WORKLOAD, parse_stat
from qemu_memory import MemoryGauge

DOORBELL_CALL = 0xC300003F


def test_no_exits_or_wake_ups_after_use(emulated_host, emulated_guest):
    emulated_guest.run(f"{RECORD} -o /dev/null {WORKLOAD} loop 1e7")
    assert emulated_guest.qmp("query-virtio-perf")["events"] == []

    # The command channel is a device too, so it stays silent while the host counts.
    work = "echo ready; while sleep 0.25; do :; done"
    with emulated_guest.start(work) as guest_work:
        guest_work.wait_for_output("ready")
        events = f"-e kvm:kvm_hvc_arm64 --filter 'r0 == {DOORBELL_CALL:#x}'"
        events += " -e kvm:kvm_exit,kvm:kvm_userspace_exit,sched:sched_switch"
        watch = f"{STAT} --per-thread -p {emulated_guest.qemu_pid} {events} sleep 2.5"
        report = emulated_host.run(f"sleep 0.2; {watch}").stderr
        assert guest_work.running

    busy = {
        (count.label.rsplit("-", 1)[0], count.event)
        for count in parse_stat(report, labelled=True)
        if isinstance(count.value, float) and count.value
    }
    assert busy == {("CPU 0/KVM", "kvm:kvm_exit"), ("CPU 0/KVM", "sched:sched_switch")}


@pytest.mark.parametrize("vcpus", [1, 64])
def test_memory(tcg_host, vcpus):
    options = {"smp": f"1,maxcpus={vcpus}", "memory_mib": 2048, "qemu_args": ["-S"], "wait": False}

    def private_memory(pmu):
        gauge = MemoryGauge(tcg_host)
        with tcg_host.start_guest(pmu=pmu, env=gauge.environment, **options) as guest:
            tcg_host.run(f"until [ -S {guest.directory}/qmp.sock ]; do sleep 0.05; done")
            guest.qmp("query-status")
            # QEMU frees its earlier memory maps in the background.
            tcg_host.run("sleep 2")
            return gauge.kib(guest, options["memory_mib"])

    added_kib = private_memory("virtio") - private_memory("none")
    print(f"the device adds {added_kib} KiB with {vcpus} vCPUs")
    assert added_kib < 1024 + 64 * vcpus
