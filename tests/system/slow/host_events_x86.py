# SPDX-License-Identifier: GPL-2.0-or-later
"""Host events under x86's KVM."""

import host_events
import pytest
from host_events import POLICY

from rig.hosts import start_host


@pytest.fixture(scope="module")
def host():
    with start_host("emulated", arch="x86-64") as host:
        yield host


@pytest.fixture(scope="module")
def guest(host):
    return host.start_guest(policy=POLICY, memory_mib=256)


def test_the_preset_fits_this_host(host):
    result = host.run("virtio-perf policy check /usr/share/virtio-perf/policies/developer.conf")
    assert not result.stderr


def test_vm_exits_names_the_function(guest):
    host_events.check_exit_profile(guest, "pci_conf1_read", "pci_read_config", 60)


def test_vm_exits_leaves_out_the_devices_own(guest):
    host_events.check_own_exits_are_left_out(guest, exits_for_each=2, period=32)


def test_exits_have_reasons(guest):
    host_events.check_exit_reasons(guest, "io", "pci_conf1_read", exits_for_each=2)


def test_exits_by_mode(guest):
    host_events.check_exits_by_mode(guest, exits_for_each=2)
