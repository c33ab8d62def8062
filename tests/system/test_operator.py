# SPDX-License-Identifier: GPL-2.0-or-later
"""What an operator sees and changes: the CLI, QMP, HMP and query-stats."""

import json
import os
import re
import signal
import socket
import uuid
from contextlib import suppress

import pytest

from rig.hosts import start_host
from rig.qmp import QmpError

UUID = "6f1c2a9e-3b7d-4e58-9a10-c4d2e8f0b6a3"
NAME = "web"
BOTH = "[events]\nallow = vcpu_clock; vcpu_switches\n[limits]\ncounters = 9\n"
ONLY_SWITCHES = "[events]\nallow = vcpu_switches\n"
MISSPELT = "[events]\nalow = vcpu_switches\n"
SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
# Escape, a C1 control and an override of the direction of text.
HOSTILE = "x\x1b[2J\x9b\u202e"


@pytest.fixture(scope="module")
def host():
    """In a network namespace of its own, where the CLI finds no guests but ours."""
    holder = ["unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity"]
    with start_host("tcg") as host, host.start(holder) as process:
        process.wait_for_output("ready")
        host.namespace = f"/proc/{process.pid}/ns/net"
        host.route = ["nsenter", f"--net={host.namespace}"]
        yield host
        host.stop()


@pytest.fixture(scope="module")
def booted(host):
    return host.start_guest(NAME, policy=BOTH, device_options="broker=", qemu_args=["-uuid", UUID])


@pytest.fixture
def guest(host, booted):
    yield booted
    host.write(policy_file(booted), BOTH)
    booted.qmp("virtio-perf-load-policy", file=policy_file(booted))


@pytest.fixture
def paused(host, cleanup):
    """Starts a QEMU whose guest never runs, which costs next to nothing."""

    def start(name=None, **options):
        qemu_args = ["-S", *options.pop("qemu_args", []), *(["-name", name] if name else [])]
        options.update(wait=False, device_options="broker=", qemu_args=qemu_args)
        vm = cleanup(host.start_guest(**options))
        host.wait_until(lambda: os.path.exists(f"{vm.directory}/qmp.sock"), "QMP")
        vm.qmp("query-status")
        return vm

    return start


def policy_file(guest):
    return f"{guest.directory}/policy.conf"


def cli(host, *words, **options):
    return host.run(["virtio-perf", *words], env={"LC_ALL": "C.UTF-8"}, **options)


def listed(host, *words, **options):
    return json.loads(cli(host, "list", "--json", *words, **options).stdout)


def open_events(guest):
    return {event["name"]: event for event in guest.qmp("query-virtio-perf")["events"]}


def hmp(guest, command):
    return guest.qmp("human-monitor-command", **{"command-line": command})


def start_counting(guest):
    """Counts two events of a task that spins until stop_counting()."""
    guest.run("rm -f /tmp/started /tmp/stop")
    events = "virtio_perf/vcpu_clock/,virtio_perf/vcpu_switches/"
    spin = "touch /tmp/started; until [ -e /tmp/stop ]; do :; done"
    perf = guest.start(["perf", "stat", "-x,", "-e", events, "sh", "-c", spin])
    guest.run("until [ -e /tmp/started ]; do sleep 0.05; done")
    return perf


def stop_counting(guest, perf):
    """The percentage of the time for which each event ran."""
    guest.run("sleep 0.5; touch /tmp/stop")
    rows = [line.split(",") for line in perf.wait().stderr.splitlines()]
    return {row[2].split("/")[1]: float(row[4]) for row in rows}


def new_socket(host):
    with open("/proc/thread-self/ns/net") as ours, open(host.namespace) as theirs:
        os.setns(theirs)
        try:
            return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        finally:
            os.setns(ours)


def control_connection(host):
    """To the only guest."""
    (name,) = set(re.findall(r"@(virtio-perf/\S+)", host.read("/proc/net/unix").decode()))
    connection = new_socket(host)
    connection.settimeout(60)
    connection.connect("\0" + name)
    return connection


def test_list_finds_a_guest_by_name_uuid_or_pid(host, guest):
    for word in (NAME, UUID.upper(), f"pid:{guest.qemu_pid}"):
        (found,) = listed(host, word)
        assert (found["name"], found["uuid"]) == (NAME, UUID)
        assert (found["user"], found["pid"]) == ("root", guest.qemu_pid)
        assert found["device"]["policy"] == policy_file(guest)
    assert [found["name"] for found in listed(host)] == [NAME]

    missing = cli(host, "list", NAME[:-1], check=False)
    assert (missing.status, missing.stdout) == (1, "")
    assert f'no guest "{NAME[:-1]}"' in missing.stderr


def test_every_view_shows_open_events_and_denials(host, guest, cleanup):
    denials = guest.qmp("query-virtio-perf")["totals"]["denials"]
    guest.run("virtio-perf doctor vcpu_faults", check=False)
    assert cli(host, "list", NAME).stdout.splitlines()[1].split()[3:5] == ["ready", "-"]
    perf = cleanup(start_counting(guest))

    info = guest.qmp("query-virtio-perf")
    assert (info["driver"], info["broker"], info["filler"]) == ("ready", False, "qemu")
    assert info["limits"]["counters"] == 9
    assert sorted(open_events(guest)) == ["vcpu_clock", "vcpu_switches"]
    assert info["descriptors"] == 2
    assert info["totals"]["denials"] == denials + 1
    assert "vcpu_faults" in info["last-refusal"]
    assert listed(host, NAME)[0]["device"] == info

    headings, row = (line.split() for line in cli(host, "list", NAME).stdout.splitlines())
    table = dict(zip(headings, row, strict=True))
    assert sorted(table.pop("EVENTS").split(",")) == ["vcpu_clock", "vcpu_switches"]
    assert table == {
        "USER": "root",
        "PID": str(guest.qemu_pid),
        "NAME": NAME,
        "DRIVER": "ready",
        "FILLER": "qemu",
        "DENIED": str(denials + 1),
        "LOST": "0",
        "POLICY": policy_file(guest),
    }

    text = hmp(guest, "info virtio-perf")
    for part in (policy_file(guest), "events: 2 of 9", ": vcpu_clock", f"{denials + 1} denied"):
        assert part in text

    def stats(**request):
        providers = [{"provider": "virtio-perf", **request}]
        (result,) = guest.qmp("query-stats", target="vm", providers=providers)
        return {stat["name"]: stat["value"] for stat in result["stats"]}

    assert stats() == {"open-events": 2, "descriptors": 2, **info["totals"]}
    assert stats(names=["denials"]) == {"denials": denials + 1}
    assert f"denials (cumulative): {denials + 1}" in hmp(guest, "info stats vm")
    stop_counting(guest, perf)


def test_reload_stops_what_the_new_policy_forbids(host, guest, cleanup):
    perf = cleanup(start_counting(guest))
    host.write(policy_file(guest), ONLY_SWITCHES)
    assert "1 of 2 open events are stopped" in cli(host, "policy", "reload", UUID).stdout

    events = open_events(guest)
    assert events["vcpu_clock"]["stopped"]
    assert not events["vcpu_switches"]["stopped"]
    assert guest.qmp("query-virtio-perf")["descriptors"] == 1
    assert "vcpu_clock(stopped)" in cli(host, "list", NAME).stdout
    running = stop_counting(guest, perf)
    assert running["vcpu_clock"] < 100
    assert running["vcpu_switches"] == 100
    assert "denied" in guest.run("virtio-perf doctor vcpu_clock", check=False).stdout

    host.write(policy_file(guest), BOTH)
    cli(host, "policy", "reload", "--all")
    guest.run("virtio-perf doctor vcpu_clock")


def test_a_bad_file_changes_nothing(host, guest, cleanup):
    perf = cleanup(start_counting(guest))
    before = guest.qmp("query-virtio-perf")

    host.write(policy_file(guest), MISSPELT)
    result = cli(host, "policy", "reload", NAME, check=False)
    assert result.status == 1
    assert f"{policy_file(guest)}:2" in result.stderr
    with pytest.raises(QmpError, match="alow"):
        guest.qmp("virtio-perf-load-policy")
    with pytest.raises(QmpError, match="No such file"):
        guest.qmp("virtio-perf-load-policy", file=f"{guest.directory}/missing.conf")

    assert guest.qmp("query-virtio-perf") == before
    assert stop_counting(guest, perf) == {"vcpu_clock": 100, "vcpu_switches": 100}


def test_qmp_loads_another_file_which_reload_then_reads(host, paused):
    vm = paused()
    assert "policy" not in vm.qmp("query-virtio-perf")
    assert "built-in" in cli(host, "policy", "reload", f"pid:{vm.qemu_pid}").stdout

    host.write(policy_file(vm), BOTH)
    vm.qmp("virtio-perf-load-policy", file=policy_file(vm))
    assert vm.qmp("query-virtio-perf")["limits"]["counters"] == 9
    host.write(policy_file(vm), BOTH.replace("9", "5"))
    cli(host, "policy", "reload", f"pid:{vm.qemu_pid}")
    assert vm.qmp("query-virtio-perf")["limits"]["counters"] == 5


def test_without_the_device(paused):
    vm = paused(pmu="none")
    for command in ("query-virtio-perf", "virtio-perf-load-policy"):
        with pytest.raises(QmpError, match="no virtio-perf device"):
            vm.qmp(command)
    assert "no virtio-perf device" in hmp(vm, "info virtio-perf")
    assert vm.qmp("query-stats", target="vm") == []


def test_the_socket_comes_and_goes_with_the_device(host, paused):
    vm = paused(pmu="none", qemu_args=["-device", "pcie-root-port,id=slot0"])
    pid = f"pid:{vm.qemu_pid}"
    for _ in range(2):
        vm.qmp("device_add", driver="virtio-perf-pci", id="perf0", bus="slot0", broker="")
        assert listed(host, pid)[0]["device"]["driver"] == "absent"
        vm.qmp("device_del", id="perf0")
        vm.qmp("system_reset")
        vm.wait_for_event("RESET")
        assert cli(host, "list", pid, check=False).status == 1


def test_an_owner_reaches_a_sandboxed_guest_but_not_another_users(host, guest, paused):
    own = paused(user="nobody", qemu_args=["-sandbox", SANDBOX])
    (found,) = listed(host, f"pid:{own.qemu_pid}", user="nobody")
    assert found["user"] == "nobody"

    host.write(policy_file(guest), ONLY_SWITCHES)
    for words in (["list"], ["policy", "reload"]):
        result = cli(host, *words, NAME, user="nobody", check=False)
        assert (result.status, result.stdout) == (1, "")
        assert "run as root" in result.stderr
    assert guest.qmp("query-virtio-perf")["limits"]["counters"] == 9


def test_the_device_itself_turns_another_user_away(host, guest):
    script = """if True:
        import socket, sys
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect("\\0" + sys.argv[1])
        try:
            connection.send(b"status")
            print(len(connection.recv(65536)))
        except ConnectionError:
            print(0)
    """
    with control_connection(host) as connection:
        command = ["python3", "-c", script, connection.getpeername()[1:].decode()]
    assert int(host.run(command).stdout) > 0
    assert int(host.run(command, user="nobody").stdout) == 0


def test_the_socket_takes_no_path_and_outlasts_idle_clients(host, guest, cleanup):
    other = f"{guest.directory}/other.conf"
    host.write(other, ONLY_SWITCHES)
    for _ in range(40):
        cleanup(control_connection(host))
    with control_connection(host) as connection:
        connection.send(f"reload {other}".encode())
        assert "does not know" in json.loads(connection.recv(65536))["error"]
    assert listed(host, NAME)[0]["device"]["policy"] == policy_file(guest)


def test_a_namesake_neither_hides_a_guest_nor_passes_for_it(host, guest, paused):
    namesake = paused(NAME, user="nobody", qemu_args=["-uuid", UUID])
    owners = {("root", guest.qemu_pid), ("nobody", namesake.qemu_pid)}
    assert {(found["user"], found["pid"]) for found in listed(host, UUID)} == owners

    namesake.qemu.signal(signal.SIGSTOP)
    try:
        result = cli(host, "policy", "reload", NAME)
    finally:
        namesake.qemu.signal(signal.SIGCONT)
    assert f"user root, pid {guest.qemu_pid}, guest {NAME}: reloaded" in result.stdout
    assert f"user nobody, pid {namesake.qemu_pid}: no answer" in result.stderr


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (b"[" * 60000, 1),
        (b"\xff\x00", 1),
        (json.dumps({"error": HOSTILE}).encode(), 1),
        (b'{"name": 5, "device": {"events": [1, null, {"name": []}], "totals": "x"}}', 0),
    ],
    ids=["nested", "binary", "error", "wrong-types"],
)
def test_a_false_answer_does_no_harm(host, cleanup, reply, status):
    listener = cleanup(new_socket(host))
    # The pid in the name is a lie.
    listener.bind(f"\0virtio-perf/1/{uuid.uuid4()}")
    listener.listen()
    listener.settimeout(0.05)
    process = cleanup(host.start(["virtio-perf", "list", f"pid:{os.getpid()}"]))
    while process.running:
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(32)
            connection.send(reply)
    result = process.wait(check=False)
    assert result.status == status
    assert str(os.getpid()) in (result.stderr if status else result.stdout)
    assert "CRITICAL" not in result.stderr
    assert "\x1b" not in result.stderr


def test_a_name_puts_no_controls_on_the_screen(host, paused):
    pid = f"pid:{paused(HOSTILE).qemu_pid}"
    for words in (["list"], ["list", "--json"], ["policy", "reload"]):
        output = cli(host, *words, pid).stdout
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()
    assert listed(host, pid)[0]["name"] == HOSTILE


@pytest.mark.parametrize(
    "words", ["", "lost", "policy reload", "policy reload --all web", "doctor cylces", "list -x"]
)
def test_misuse_shows_the_usage(host, words):
    result = cli(host, *words.split(), check=False)
    assert (result.status, result.stdout) == (2, "")
    assert "Usage: virtio-perf" in result.stderr


def test_a_command_keeps_its_limit_on_open_files(emulated_host):
    script = "ulimit -Sn 200; virtio-perf stat -o /dev/null -- sh -c 'ulimit -Sn'"
    assert emulated_host.run(script).stdout == "200\n"
