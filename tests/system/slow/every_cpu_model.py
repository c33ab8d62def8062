# SPDX-License-Identifier: GPL-2.0-or-later
"""perf record, top and list as if on each CPU. test_cpu_models.py has perf stat."""

import cpu_models
import pytest
from cpu_models import MODELS, PERFS
from platforms import on_both_hosts


@on_both_hosts
@pytest.mark.parametrize("version", PERFS)
def test_commands(emulated_host, platform, cleanup, version):
    guest = cleanup(cpu_models.start_guest(emulated_host, version))
    for cpuid in MODELS[platform.arch].values():
        cpu_models.check_record(guest, cpuid)
        cpu_models.check_top(guest, cpuid)
        cpu_models.check_list(guest, cpuid)
