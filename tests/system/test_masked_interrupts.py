# SPDX-License-Identifier: GPL-2.0-or-later
"""Samples of kernel code that runs with interrupts off."""

import pytest
from perf_tool import WORKLOAD, record
from platforms import on

# The scheduler calls these only with interrupts off, and from these callers.
MASKED = {"update_curr", "pick_eevdf", "pick_task_fair", "pick_next_task_fair", "update_rq_clock"}
CALLERS = {"__schedule", "do_sched_yield"}


@on("x86", also=["x86-smp"])
@pytest.mark.parametrize("event", ["instructions", "virtio_perf/vcpu_clock/"])
def test_on_x86_an_nmi_takes_the_sample_with_its_callers(emulated_guest, event):
    arguments = f"-g -e {event} -c 500009 {WORKLOAD} yield 60000"
    samples = record(emulated_guest, arguments)
    stacks = [sample.stack for sample in samples if sample.function in MASKED]
    with_callers = [stack for stack in stacks if CALLERS & set(stack) and "main" in stack]
    assert len(stacks) >= 10
    # The timer's tick calls some of them too.
    assert len(with_callers) > 0.8 * len(stacks)


def test_on_arm64_a_sample_keeps_its_address_and_gets_no_false_callers(emulated_guest):
    samples = record(emulated_guest, f"-g -e instructions:k -c 100003 {WORKLOAD} yield 30000")
    masked = [sample for sample in samples if sample.function in MASKED]
    assert len(masked) > 0.1 * len(samples)
    assert [sample for sample in masked if sample.kernel_callers] == []
