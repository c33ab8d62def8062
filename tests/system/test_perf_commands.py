# SPDX-License-Identifier: GPL-2.0-or-later
"""perf list, and the ways in which perf stat picks what to count."""

from perf_tool import NOT_SUPPORTED, STAT, WORKLOAD, parse_stat, stat
from pytest import approx

LOOP = f"{WORKLOAD} loop 1e9"
CGROUPS = "/sys/fs/cgroup"


def test_list_shows_what_can_be_counted(emulated_guest):
    names = emulated_guest.run("perf list --raw-dump hw pmu").stdout.split()
    listed = [name.removeprefix("cpu/").rstrip("/") for name in names]
    assert {"cycles", "instructions", "vcpu_clock"} <= set(listed)
    # The host has no branch events, and the built-in policy allows no vm_exits.
    assert not {"branch-misses", "vm_exits"} & set(listed)


def test_stat_with_details(emulated_guest):
    counts = {count.event: count.value for count in stat(emulated_guest, f"-d {LOOP}")}
    assert counts["instructions"] == approx(1e9, rel=0.02)
    assert counts["cycles"] == approx(1e9, rel=0.02)
    assert counts["L1-dcache-loads"] == NOT_SUPPORTED


def test_intervals_add_up(emulated_guest):
    counts = stat(emulated_guest, f"-I 200 -e instructions:u {LOOP}", labelled=True)
    steady = [count.value for count in counts[1:3]]
    assert steady == [approx(2e8, rel=0.1)] * 2
    total = sum(count.value for count in counts if count.running_ns)
    assert total == approx(1e9, rel=0.0001)


def test_all_cpus(emulated_guest):
    [count] = stat(emulated_guest, f"-a -e instructions:u {LOOP}")
    assert (count.value, count.running_percent) == (approx(1e9, rel=0.001), 100)


def test_per_thread(emulated_guest):
    # Both wait at a gate that perf's own command opens, and end before it does.
    script = f"""
        cd $(mktemp -d); mkfifo gate
        sh -c ': <gate; exec {WORKLOAD} loop 1e8' & short=$!
        sh -c ': <gate; exec {WORKLOAD} loop 2e8' & long=$!
        echo $short $long
        {STAT} --per-thread -p $short,$long -e instructions:u -- sh -c "exec 3>gate; sleep 1"
    """
    result = emulated_guest.run(script)
    short, long = result.stdout.split()
    counts = parse_stat(result.stderr, labelled=True)
    assert {count.label.rpartition("-")[2]: count.value for count in counts} == {
        short: approx(1e8, rel=0.001),
        long: approx(2e8, rel=0.001),
    }


def test_cgroups(emulated_guest):
    def inside(name, length):
        return f"(echo 0 >{CGROUPS}/{name}/cgroup.procs; exec {WORKLOAD} loop {length})"

    # New cgroups have no perf_event controller until some controller is enabled.
    emulated_guest.run(f"echo +pids >{CGROUPS}/cgroup.subtree_control")
    emulated_guest.run(f"mkdir -p {CGROUPS}/small {CGROUPS}/large")
    work = f"{inside('small', 1e8)} & {inside('large', 2e8)} & {LOOP}; wait"
    counts = stat(
        emulated_guest, f"-a -e instructions:u --for-each-cgroup small,large sh -c '{work}'"
    )
    assert [count.value for count in counts] == [approx(1e8, rel=0.001), approx(2e8, rel=0.001)]
