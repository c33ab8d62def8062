# SPDX-License-Identifier: GPL-2.0-or-later
"""Events that include the host's work for the guest."""

import pytest
from perf_tool import DATA, RECORD, SYSFS, WORKLOAD, parse_report, read_samples, stat, values
from pytest import approx

POLICY = "[events]\nallow = cycles; instructions; vcpu_clock\n[scope]\nhypervisor = true\n"
OWN = "instructions"
WIDE = "cpu/instructions,hypervisor=1/"
EXITS = f"{WORKLOAD} exits 10000"
HOST_KERNEL = "virtio_perf_host_kernel"
VMM = "virtio_perf_vmm"
MARKERS = {HOST_KERNEL, VMM}


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    with shared_machines.host(platform).start_guest(policy=POLICY) as started:
        yield started


@pytest.fixture(scope="module")
def profile(guest):
    guest.run(f"{RECORD} -o {DATA} -g -e {WIDE} -c 250000 {EXITS}")
    return read_samples(guest)


def test_it_is_denied_by_default(emulated_guest):
    result = emulated_guest.run(f"perf stat -e {WIDE} true", check=False)
    assert result.status != 0 or "<not supported>" in result.stderr
    refusal = emulated_guest.read(f"{SYSFS}/virtio_perf/last_refusal").decode()
    assert refusal.startswith("denied: ")
    assert "hypervisor = true" in refusal


def test_each_event_chooses_its_scope(guest):
    own, wide, clock = values(stat(guest, f"-e {OWN},{WIDE},vcpu_clock {EXITS}"))
    # Each instruction of the vCPU's thread, wherever it runs, takes 1 ns.
    assert wide == approx(clock, rel=0.02)
    assert own < wide / 10


def test_the_scopes_agree_where_the_host_has_no_work(guest):
    own, wide = values(stat(guest, f"-e {OWN},{WIDE} {WORKLOAD} loop 2e8"))
    assert own < wide < 1.03 * own


def test_the_report_shows_the_host_apart(guest, profile):
    report = guest.run(f"perf report -i {DATA} --stdio --no-children -g none").stdout
    shares = parse_report(report)
    assert shares[HOST_KERNEL] > 10
    assert shares[VMM] > 3
    assert 0.5 < 100 - shares[HOST_KERNEL] - shares[VMM] < 20


def test_the_samples_add_up_to_the_count(guest, profile):
    [count] = stat(guest, f"-e {WIDE} {EXITS}")
    # Taking a sample is work for the host too.
    assert sum(sample.period for sample in profile) == approx(count.value, rel=0.2)


def test_a_host_sample_names_the_guest_code_that_caused_it(profile):
    stacks = [sample.stack for sample in profile if sample.function in MARKERS]
    assert sum("pci_generic_config_read" in stack for stack in stacks) > 0.9 * len(stacks)


def test_the_guests_own_scope_has_no_host_samples(guest):
    guest.run(f"{RECORD} -o /tmp/own.data -e {OWN} -c 20000 {EXITS}")
    functions = {sample.function for sample in read_samples(guest, "/tmp/own.data")}
    assert "pci_read_config" in functions
    assert not functions & MARKERS
