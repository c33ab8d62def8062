# SPDX-License-Identifier: GPL-2.0-or-later
"""Users without privilege, and users side by side."""

import pytest
from perf_tool import RECORD, SYSFS, WORKLOAD, assert_split_has_its_callers, record, stat
from pytest import approx

LOOP = f"{WORKLOAD} loop 1e9"
POLICY = """
[events]
allow = cycles; instructions; vcpu_clock
[limits]
samples-per-vcpu-second = 500
"""
# With any PMU, the kernel refuses such a user a plain -g.
CALLERS = "-g --user-callchains"


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    with shared_machines.host(platform).start_guest(policy=POLICY) as started:
        started.run("sysctl kernel.perf_event_paranoid=2")
        yield started


def test_a_user_counts_their_own_program(guest):
    [count] = stat(guest, f"-e instructions {LOOP}", user="user")
    assert (count.event, count.value) == ("instructions:u", approx(1e9, rel=0.0001))


def test_a_user_profiles_their_own_program(guest):
    arguments = f"{CALLERS} -F 400 {WORKLOAD} split 2e8"
    samples = record(guest, arguments, data="/tmp/user.data", user="user")
    assert_split_has_its_callers(samples)


@pytest.mark.parametrize("event", ["instructions:u", "virtio_perf/vcpu_clock/u"])
def test_a_user_gets_no_kernel_address(guest, event):
    work = f"sh -c '{WORKLOAD} loop 5e7; {WORKLOAD} yield 50000'"
    command = f"""
        {RECORD} {CALLERS} -o /tmp/user.data -e {event} -F 400 {work} &&
        perf script -i /tmp/user.data -F ip
    """
    addresses = [int(word, 16) for word in guest.run(command, user="user").stdout.split()]
    assert addresses
    assert max(addresses) < 1 << 63


@pytest.mark.parametrize("arguments", ["-e instructions:k", "-a -e instructions:u"])
def test_a_user_may_not_watch_the_kernel_or_others(guest, arguments):
    result = guest.run(f"perf stat {arguments} true", user="user", check=False)
    assert result.status != 0
    assert "perf_event_paranoid" in result.stderr


@pytest.mark.parametrize(("profiling_user", "scope"), [("other", ""), (None, "-a")])
def test_a_throttled_profiler_leaves_counts_alone(guest, profiling_user, scope):
    def throttled():
        return int(guest.read(f"{SYSFS}/virtio_perf/throttled_samples"))

    before = throttled()
    flood = f"{RECORD} {scope} -o /dev/null -e instructions:u -c 1 {WORKLOAD} loop 1e15"
    with guest.start(flood, user=profiling_user):
        guest.wait_until(lambda: throttled() > before, "throttling", timeout=120)
        [count] = stat(guest, f"-e instructions:u {WORKLOAD} loop 5e8", user="user")
    assert (count.value, count.running_percent) == (approx(5e8, rel=0.0001), 100)
