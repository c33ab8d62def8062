# SPDX-License-Identifier: GPL-2.0-or-later
"""A VM's life under TCG. slow/whole_life.py has kexec, suspend, and the same under KVM."""

import lifecycle


class TestUnderTcg(lifecycle.OnX86):
    # Linux keeps room for a CPU that is absent at boot only under a hypervisor that it knows,
    # and TCG starts no more than maxcpus threads in all its life.
    kind, arch, smp = "tcg", "x86-64", "3,maxcpus=5"
