# SPDX-License-Identifier: GPL-2.0-or-later
"""Counts of programs whose length is known. On the emulated host an instruction takes 1 ns."""

from perf_tool import NOT_SUPPORTED, STAT, SYSFS, WORKLOAD, parse_stat, stat, values
from platforms import arm64_then_x86, everywhere
from pytest import approx

pytestmark = everywhere

LENGTH = 1_000_000_000
LOOP = f"{WORKLOAD} loop {LENGTH}"
EXACT = approx(LENGTH, rel=0.0001)
FOREVER = f"{WORKLOAD} loop 1e15"


def test_a_real_program_counts_with_no_native_pmu(emulated_guest):
    assert "armv8" not in emulated_guest.run(["ls", SYSFS]).stdout
    counts = stat(emulated_guest, "-e cycles,instructions xz -0c /usr/bin/dash >/dev/null")
    cycles, instructions = values(counts)
    assert instructions > 10_000_000
    assert cycles == approx(instructions, rel=0.01)
    assert [count.running_percent for count in counts] == [100, 100]


def test_a_loop_reads_its_length(emulated_guest):
    [count] = stat(emulated_guest, f"-e instructions:u {LOOP}")
    assert (count.value, count.running_percent) == (EXACT, 100)


@arm64_then_x86
def test_busy_neighbours_are_not_counted(emulated_host, emulated_guest, cleanup):
    # With no broker, so that QEMU's way of filling the page is measured too.
    other_guest = cleanup(emulated_host.start_guest(device_options="broker="))
    guests = (emulated_guest, other_guest)
    for guest in guests:
        neighbour = f"taskset -c 0 perf stat -e instructions:u sh -c 'echo started; exec {FOREVER}'"
        cleanup(guest.start(neighbour)).wait_for_output("started")
    command = f"taskset -c 0 {STAT} -e instructions:u,context-switches {LOOP}"
    for process in [guest.start(command) for guest in guests]:
        count, switches = parse_stat(process.wait().stderr)
        assert switches.value > 10
        assert (count.value, count.running_percent) == (EXACT, 100)


def test_user_and_kernel_add_up(emulated_guest):
    events = "'{instructions,instructions:u,instructions:k}'"
    both, user, kernel = values(stat(emulated_guest, f"-e {events} {WORKLOAD} yield 20000"))
    assert kernel > 10 * user > 0
    assert user + kernel == approx(both, rel=0.001)


def test_the_hosts_work_is_not_counted(emulated_guest):
    exits = 20_000
    events = "instructions,task-clock"
    instructions, elapsed = values(stat(emulated_guest, f"-e {events} {WORKLOAD} exits {exits}"))
    assert elapsed / exits > 3000
    assert instructions / exits < 500


def test_children_are_counted_unless_told_otherwise(emulated_guest):
    half = f"{WORKLOAD} loop {LENGTH // 2}"
    family = f"-e instructions:u sh -c '{half} & {half}; wait'"
    assert values(stat(emulated_guest, family)) == [approx(LENGTH, rel=0.005)]
    assert stat(emulated_guest, f"--no-inherit {family}")[0].value < LENGTH / 100


def test_an_event_that_the_host_lacks_is_not_supported(emulated_guest):
    counts = stat(emulated_guest, f"-e L1-dcache-store-misses,instructions:u {LOOP}")
    assert values(counts) == [NOT_SUPPORTED, EXACT]
