# SPDX-License-Identifier: GPL-2.0-or-later
"""The rest of test_lifecycle.py: kexec, suspend, and arm64 under KVM with the broker."""

import lifecycle


class TestUnderTcg(lifecycle.IntoAnotherKernel):
    kind, arch, smp = "tcg", "x86-64", 2


class TestSleepUnderTcg(lifecycle.Sleeping):
    kind, arch, smp = "tcg", "x86-64", 2


class TestOnArm64Kvm(lifecycle.OnAnyMachine):
    kind, arch, smp = "emulated", "arm64", 2
