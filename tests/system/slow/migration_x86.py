# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration under x86 KVM, which is slow to emulate."""

from test_migration import assert_every_cpu_goes_on


def test_every_cpu_goes_on(emulated_x86_host):
    assert_every_cpu_goes_on(emulated_x86_host)
