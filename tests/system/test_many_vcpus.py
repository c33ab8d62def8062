# SPDX-License-Identifier: GPL-2.0-or-later
"""Four vCPUs that nobody pinned, with gaps in their numbers, and tasks that move between them."""

from collections import Counter

import monitoring
import pytest
from perf_tool import WORKLOAD, record, stat, values
from platforms import on
from pytest import approx

ONLINE = [0, 2, 3, 4]
LENGTH = 200_000_000
HOP = f"{WORKLOAD} hop {LENGTH}"


@pytest.fixture(scope="module")
def guest(shared_machines, platform, request):
    host = shared_machines.host(platform)
    pmu = request.config.getoption("--guest-pmu")
    # vCPUs that wait for each other on one host CPU would make the boot take minutes.
    with host.start_guest(pmu=pmu, smp=5, agent=True, kernel_args=["maxcpus=1"]) as started:
        started.run(f"chcpu --enable {','.join(map(str, ONLINE[1:]))}")
        yield started


def test_a_count_follows_its_task(guest):
    instructions, migrations = values(stat(guest, f"-e instructions:u,migrations {HOP}"))
    assert migrations >= 27
    assert instructions == approx(LENGTH, rel=0.001)


def count_on_each_cpu(guest, lengths):
    work = " & ".join(f"taskset -c {cpu} {WORKLOAD} loop {lengths[cpu]}" for cpu in ONLINE)
    counts = stat(guest, f"-a -A -e instructions:u sh -c '{work}; wait'", labelled=True)
    assert [count.label for count in counts] == [f"CPU{cpu}" for cpu in ONLINE]
    return [count.value - lengths[cpu] for cpu, count in zip(ONLINE, counts, strict=True)]


def test_each_cpu_counts_its_own_work(guest):
    # The shell and the programs' starts count too, on whichever CPUs Linux puts them.
    starts = sum(count_on_each_cpu(guest, dict.fromkeys(ONLINE, 1000)))
    beyond_loops = count_on_each_cpu(guest, {cpu: (cpu + 1) * 10**7 for cpu in ONLINE})
    assert min(beyond_loops) >= 0
    assert sum(beyond_loops) == approx(starts, abs=1e5)


@on(also=["arm64"])
def test_samples_land_on_their_cpu_and_task(guest):
    both = f"sh -c '{HOP} & taskset -c 3 {WORKLOAD} loop 1e8; wait'"
    samples = record(guest, f"--sample-cpu -e instructions:u -c 500000 {both}")
    samples = [sample for sample in samples if sample.function in ("hot", "cold", "loop")]
    found = Counter((sample.function, sample.cpu) for sample in samples)
    # Each of three tasks can leave a period unfinished on each CPU. Siblings that share a CPU
    # also trade their unfinished periods at each switch, as Linux swaps their cloned contexts.
    assert found == {
        ("hot", 0): approx(100, abs=3),
        ("cold", 2): approx(100, abs=3),
        ("cold", 4): approx(100, abs=3),
        ("cold", 3): approx(100, abs=10),
        ("loop", 3): approx(200, abs=10),
    }
    assert found["cold", 3] + found["loop", 3] == approx(300, abs=3)
    hopping = {sample.pid for sample in samples if sample.function != "loop"}
    staying = {sample.pid for sample in samples if sample.function == "loop"}
    assert len(hopping) == len(staying) == 1
    assert hopping != staying


@on(also=["arm64"])
def test_programs_are_counted_on_cpus_that_come_online(emulated_host, guest):
    """CPU 1 has never been online, and CPU 4 goes away and comes back."""
    guest.run(f"cp $(which {WORKLOAD}) /tmp/on1; cp /tmp/on1 /tmp/on4")
    script = "chcpu --disable 4; chcpu --enable 1,4; sleep 0.6; "
    script += "taskset -c 1 /tmp/on1 loop 2e7; taskset -c 4 /tmp/on4 loop 2e7"
    options = ["--by=program", "-e", "instructions:u", guest.name]
    command = ["in-guest", guest.name, "sh", "-c", f"({script}) >/dev/null"]
    report = monitoring.stat(emulated_host, *options, "--", *command)
    guest.run("chcpu --disable 1")
    programs = report["guests"][guest.name]["programs"]
    counts = {program["name"]: program["counts"]["instructions:u"] for program in programs}
    assert [counts.get("on1"), counts.get("on4")] == approx([2e7, 2e7], rel=0.05)
