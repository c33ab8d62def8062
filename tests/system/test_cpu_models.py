# SPDX-License-Identifier: GPL-2.0-or-later
"""Plain perf under the built-in policy. slow/every_cpu_model.py has more commands on each."""

import re

import cpu_models
import pytest
from cpu_models import LOOP, MODELS
from platforms import on, on_both_hosts

pytestmark = on_both_hosts


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    """With Debian's usual perf; slow/every_cpu_model.py has the newest too."""
    with cpu_models.start_guest(shared_machines.host(platform), "6.12") as started:
        yield started


def test_stat_on_every_model(guest, platform):
    for cpuid in MODELS[platform.arch].values():
        cpu_models.check_stat(guest, cpuid)


@on("arm64", also=["x86"])
def test_record_and_list(guest, platform):
    cpuid = MODELS[platform.arch]["Alder Lake" if platform.is_x86 else "Neoverse V2"]
    cpu_models.check_record(guest, cpuid)
    cpu_models.check_list(guest, cpuid)


def test_a_metric_of_allowed_events(guest, platform):
    """Only arm64's tables have "ipc". On x86 perf's own names for the two codes stand in."""
    events = "-e ex_ret_instr,ls_not_halted_cyc" if platform.is_x86 else "-M ipc"
    output = guest.run(f"perf stat {events} {LOOP}").stderr
    counts = re.findall(r"^ *(\d+) +\w", output, re.MULTILINE)
    assert [int(count) for count in counts] == [pytest.approx(cpu_models.LENGTH, rel=0.05)] * 2
    assert platform.is_x86 or re.search(r"1\.0 per cycle +ipc", output)


def test_doctor_takes_perfs_names_and_needs_no_privilege(guest, platform):
    names = ("ex_ret_instr", "EX_RET_OPS") if platform.is_x86 else ("inst_retired", "l2d_cache")
    allowed, denied = names
    guest.run("sysctl kernel.perf_event_paranoid=2")
    assert guest.run("dmesg", user="user", check=False).status != 0
    command = ["virtio-perf", "doctor", *names, "LLC-loads"]
    output = guest.run(command, user="user", check=False).stdout
    assert re.search(r"^PROBLEM +LLC-loads: denied: .*allow = LLC-loads", output, re.MULTILINE)
    assert re.search(rf"^ok +{allowed}: counts", output, re.MULTILINE)
    assert re.search(rf"^PROBLEM +{denied}: denied: .*\[raw r", output, re.MULTILINE)


@on("arm64")
def test_denials_stay_in_the_log_among_other_refusals(guest):
    guest.run("sleep 10; dmesg --clear; perf stat -d -d -d true")
    log = guest.run("dmesg").stdout
    assert log.count("host cannot count") > 5
    assert 'denied: event "LLC-loads"' in log
