# SPDX-License-Identifier: GPL-2.0-or-later
"""A host whose KVM has the mediated PMU."""

from perf_tool import NOT_SUPPORTED, SYSFS, stat, values
from test_pmu_model import assert_counts_are_exact

from rig.hosts import MEDIATED_PMU_ARGUMENTS, start_host
from rig.options import MEDIATED_PMU_KERNEL


def test_only_a_guest_that_asks_for_it_keeps_the_device_from_counting(cleanup):
    options = {"kernel": MEDIATED_PMU_KERNEL, "kernel_args": MEDIATED_PMU_ARGUMENTS}
    host = cleanup(start_host("emulated", arch="x86-64", **options))
    assert host.read("/sys/module/kvm_amd/parameters/enable_mediated_pmu") == b"Y\n"
    ours = host.start_guest()
    assert_counts_are_exact(ours)

    assert_counts_are_exact(host.start_guest(pmu="vpmu"))
    assert values(stat(ours, "-e cycles true")) == [NOT_SUPPORTED]
    assert b"mediated PMU" in ours.read(f"{SYSFS}/virtio_perf/last_refusal")
