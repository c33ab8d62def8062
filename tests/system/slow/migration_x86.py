# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration under x86 KVM, which is slow to emulate."""

from platforms import on
from test_broker import VCPU_CLOCK, assert_stays_in_kernel
from test_migration import MEMORY_MIB, assert_every_cpu_goes_on


@on("x86")
def test_every_cpu_goes_on(emulated_host, cleanup):
    guest = cleanup(emulated_host.start_guest(smp=2, memory_mib=MEMORY_MIB))
    assert_every_cpu_goes_on(guest)
    assert_stays_in_kernel(emulated_host, guest, VCPU_CLOCK)
