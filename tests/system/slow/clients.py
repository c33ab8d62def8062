# SPDX-License-Identifier: GPL-2.0-or-later
"""Clients of perf_event_open() other than perf, which take a large download:

./dev test system tests/system/slow/clients.py
"""

import re

import pytest
from perf_tool import SYSFS, WORKLOAD
from pytest import approx

PACKAGES = ["bpftrace", "papi-tools"]
# PAPI's presets are raw events. These are the emulated CPU's instructions and cycles.
POLICY = """
[events]
allow = cycles; instructions
[raw instructions]
model = 0x00000000410fd0c0
config = 0x08
[raw cycles]
model = 0x00000000410fd0c0
config = 0x11
"""


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    host = shared_machines.host(platform)
    with host.start_guest(packages=PACKAGES, policy=POLICY, memory_mib=1536) as started:
        # At Debian's default, PAPI gives up even for root.
        started.run("sysctl kernel.perf_event_paranoid=2")
        yield started


def papi_counts(guest, *events):
    output = guest.run(["papi_command_line", *events], check=False).stdout
    return {name: int(count) for name, count in re.findall(r"^(\S+) : \s*(\d+)", output, re.M)}


def test_bpftrace_runs_once_for_each_period(guest):
    program = "hardware:instructions:1000000 /pid == cpid/ { @samples = count(); }"
    output = guest.run(["bpftrace", "-e", program, "-c", f"/usr/bin/{WORKLOAD} loop 4e8"]).stdout
    assert int(re.search(r"@samples: (\d+)", output)[1]) == approx(400, rel=0.03)


def test_papi_counts_its_presets(guest):
    counts = papi_counts(guest, "PAPI_TOT_INS", "PAPI_TOT_CYC")
    assert counts["PAPI_TOT_INS"] > 1_000_000
    assert counts["PAPI_TOT_CYC"] == approx(counts["PAPI_TOT_INS"], rel=0.001)


def test_papi_counts_generic_events(guest):
    counts = papi_counts(guest, "perf::INSTRUCTIONS", "perf::CYCLES")
    assert counts["perf::INSTRUCTIONS"] > 1_000_000
    assert counts["perf::CYCLES"] == approx(counts["perf::INSTRUCTIONS"], rel=0.001)


def test_papi_gets_no_count_for_a_preset_that_policy_denies(guest):
    assert papi_counts(guest, "PAPI_L1_DCM") == {}
    assert guest.read(f"{SYSFS}/virtio_perf/last_refusal").startswith(b"denied: ")
