# SPDX-License-Identifier: GPL-2.0-or-later
"""Somebody on the host takes the counters: the guest gets right numbers, or none."""

import re
from contextlib import contextmanager, nullcontext

import pytest
from perf_tool import DATA, NOT_COUNTED, RECORD, STAT, WORKLOAD, parse_stat, stat
from pytest import approx

LENGTH = 1_000_000_000
LOOP = f"{WORKLOAD} loop {LENGTH}"
GATE = "/tmp/gate"
ALL_BUT_CYCLES = ["instructions:D"] * 6
ALL = ["cycles:D", *ALL_BUT_CYCLES]

scopes = pytest.mark.parametrize("scope", ["", "-a"], ids=["task", "all-cpus"])


@contextmanager
def taken(host, events=ALL):
    command = f"exec perf stat -a -e {','.join(events)} sh -c 'echo taken; exec sleep 1000'"
    with host.start(command) as operator:
        operator.wait_for_output("taken")
        yield
        host.run(f"pkill --parent {operator.pid}")
        operator.wait(check=False)


def run_perf_on_loops(guest, command, conditions):
    """One perf over several loops, each of which runs inside its own context manager."""
    guest.run(f"rm -f {GATE}; mkfifo {GATE}")
    steps = "".join(f"read _; {LOOP}; echo done {step}; " for step in range(len(conditions)))
    with guest.start(f"{command} sh -c 'echo ready; {steps}read _' <>{GATE}") as perf:
        perf.wait_for_output("ready")
        for step, condition in enumerate(conditions):
            with condition:
                guest.run(f"echo >{GATE}")
                perf.wait_for_output(f"done {step}")
        guest.run(f"echo >{GATE}")
        return perf.wait().stderr


def run_loops(guest, arguments, conditions):
    return parse_stat(run_perf_on_loops(guest, f"{STAT} {arguments}", conditions))


def taken_and_lost_samples(guest):
    report = guest.run(f"perf report -i {DATA} --stdio -n --sort comm").stdout
    samples = sum(map(int, re.findall(r"^ +[\d.]+% +(\d+) ", report, re.MULTILINE)))
    return samples, int(re.search(r"Total Lost Samples: (\d+)", report)[1])


@scopes
def test_taken_before_the_run(emulated_host, emulated_guest, scope):
    arguments = f"{scope} -e instructions:u {LOOP}"
    with taken(emulated_host):
        [count] = stat(emulated_guest, arguments)
    assert count.value == NOT_COUNTED or count.running_percent < 5
    [count] = stat(emulated_guest, arguments)
    assert (count.value, count.running_percent) == (approx(LENGTH, rel=0.002), 100)


def test_taken_from_a_guest_that_is_mostly_idle(emulated_host, emulated_guest):
    with taken(emulated_host):
        [count] = stat(emulated_guest, "-a -e instructions sleep 1")
    assert count.value == NOT_COUNTED or count.running_percent < 50


@scopes
def test_taken_and_given_back_during_the_run(emulated_host, emulated_guest, scope):
    conditions = [nullcontext(), taken(emulated_host), nullcontext()]
    [count] = run_loops(emulated_guest, f"{scope} --no-scale -e instructions:u", conditions)
    assert count.value == approx(2 * LENGTH, rel=0.05)
    assert count.running_percent < (100 if scope else 70)


def test_scaling_makes_up_for_the_time_taken(emulated_host, emulated_guest):
    conditions = [taken(emulated_host), nullcontext()]
    [count] = run_loops(emulated_guest, "-e instructions:u", conditions)
    assert count.running_percent == approx(50, abs=3)
    assert count.value == approx(2 * LENGTH, rel=0.05)


def test_a_group_loses_the_time_that_any_member_loses(emulated_host, emulated_guest):
    conditions = [nullcontext(), taken(emulated_host, ALL_BUT_CYCLES), nullcontext()]
    cycles, instructions = run_loops(emulated_guest, "-e '{cycles:u,instructions:u}'", conditions)
    assert cycles.running_ns == instructions.running_ns
    assert cycles.running_percent < 70
    assert cycles.value == approx(instructions.value, rel=0.02)
    assert cycles.value == approx(3 * LENGTH, rel=0.05)


@pytest.mark.parametrize("rate", ["-c 5000000", "-F 200"])
def test_samples_of_the_time_taken_are_reported_lost(emulated_host, emulated_guest, rate):
    command = f"{RECORD} -o {DATA} -e instructions:u {rate}"
    run_perf_on_loops(emulated_guest, command, [nullcontext(), taken(emulated_host)])
    samples, lost = taken_and_lost_samples(emulated_guest)
    assert (samples, lost) == (approx(200, rel=0.15), approx(200, rel=0.15))


def test_a_recording_that_never_ran_has_lost_samples(emulated_host, emulated_guest):
    with taken(emulated_host):
        emulated_guest.run(f"{RECORD} -o {DATA} -e instructions:u -c 100000 {WORKLOAD} loop 1e8")
    assert "LOST_SAMPLES" in emulated_guest.run(f"perf report -i {DATA} --stats").stdout
