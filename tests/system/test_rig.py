# SPDX-License-Identifier: GPL-2.0-or-later
"""What the other tests take for granted."""

import random
import signal

import pytest

from rig.machine import Timeout
from rig.qmp import QmpError


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    """Two levels down, so that everything crosses the channel twice."""
    host = shared_machines.host(platform)
    with host.start_guest(pmu="none", user="user") as started:
        yield started


def test_streams_and_status_arrive_exactly(guest):
    data = random.Random(1).randbytes(1_000_000)
    result = guest.run("tee /dev/stderr; printf end; exit 42", stdin=data, check=False)
    assert result.status == 42
    assert result.stdout_bytes == data + b"end"
    assert result.stderr_bytes == data


def test_arguments_arrive_exactly(guest):
    words = ["", "two words", "'$x\n", "y" * 50_000]
    assert guest.run(["printf", "%s\\0", *words]).stdout.split("\0")[:-1] == words


def test_perf_does_not_take_the_streams_for_its_data_file(guest):
    assert guest.run("cd /tmp; perf record --no-bpf-event -e cpu-clock true").stdout == ""
    assert "cpu-clock" in guest.run("cd /tmp; perf evlist").stdout


def test_a_missing_command_has_status_127(guest):
    assert guest.run(["no-such-command"], check=False).status == 127


def test_commands_run_side_by_side_and_take_signals(guest):
    with guest.start("echo started; exec sleep 1000", user="other") as sleeper:
        sleeper.wait_for_output("started")
        assert guest.run(f"ps -o user= -p {sleeper.pid}").stdout.strip() == "other"
        sleeper.signal(signal.SIGTERM)
        assert sleeper.wait(check=False).status == 128 + signal.SIGTERM


def test_a_time_out_shows_the_console_and_ends_the_command(guest):
    guest.run("echo '<3>last words' >/dev/kmsg")
    with pytest.raises(Timeout, match="last words"):
        guest.run(["sleep", "1001"], timeout=1)
    guest.run("while pgrep -x sleep; do :; done", timeout=30)


def test_the_idle_channel_never_wakes(guest):
    switches = "grep ctxt_switches /proc/1/status"
    guest.run(f'sleep 0.2; before=$({switches}); sleep 1; [ "$before" = "$({switches})" ]')


def test_kernel_warnings_are_noticed(guest):
    guest.run("echo '<4>WARNING: only a test' >/dev/kmsg")
    assert "only a test" in guest.take_kernel_complaints()


def test_qmp(guest):
    assert guest.qmp("query-status")["running"]
    with pytest.raises(QmpError, match="has not been found"):
        guest.qmp("no-such-command")


def test_reboot_keeps_qemu_and_loses_files(guest):
    pid = guest.qemu_pid
    guest.write("/root/note", "before")
    assert guest.read("/root/note") == b"before"
    guest.reboot()
    assert guest.run("test -e /root/note", check=False).status == 1
    assert guest.qemu_pid == pid


def test_the_emulated_pmu_delivers_every_sample(emulated_host):
    period = 100_000
    work = "xz -0c /usr/bin/dash >/dev/null"
    counted = emulated_host.run(f"perf stat -x, -e instructions:u {work}").stderr.split(",")[0]
    emulated_host.run(f"perf record -o /tmp/data -e instructions:u -c {period} -- {work}")
    samples = emulated_host.run("perf script -i /tmp/data -F period").stdout.split()
    assert len(samples) == pytest.approx(int(counted) / period, abs=2)
