# SPDX-License-Identifier: GPL-2.0-or-later
"""stat, top and export on simulated guests, whose loads and names are known."""

import csv
import io
import json
import re
import signal

import pytest
from monitoring import (
    SIMULATED,
    STAND_INS,
    STAT,
    Terminal,
    cache_double,
    http,
    parse_metrics,
    simulated,
    stat,
    waits,
)
from pytest import approx

UUID = "0f0e0d0c-0b0a-4908-8706-050403020100"
ESCAPES = "\x1b]0;owned\x07\x9b2J\nx"
# As a guest is called, and as a terminal is to show that.
NAMES = {
    "<script>": "<script>",
    "=cmd()": "=cmd()",
    "a;b": "a;b",
    'a;=b,"c"\\': 'a;=b,"c"\\',
    ESCAPES: r"\x1b]0;owned\x07\xc2\x9b2J\x0ax",
}
HOSTILE = [["-name", f"guest={name.replace(',', ',,')},debug-threads=on"] for name in NAMES]


def is_plain(text):
    return not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)


def test_each_thread_is_charged_to_its_guest(emulated_host):
    emulated_host.run("modprobe vhost_vsock")
    loads = ["-smp", "2", "-vcpu-load", "1000", "-io-load", "500", "-period", "10000"]
    with simulated(
        emulated_host,
        ["-name", "disk", "-uuid", UUID.upper(), *loads],
        ["--name", "net", "-vhost", "100"],
        ["-name", "soft", "-accel", "TCG", "-vcpu-load", "1000", "-period", "10000"],
    ):
        guests = stat(emulated_host, UUID, "net", "soft", "--", "sleep", "0.5")["guests"]
    disk, net, soft = guests.pop("disk"), guests.pop("net"), guests.pop("soft")
    assert not guests
    assert (disk["uuid"], disk["vcpus"], disk["uid"]) == (UUID, 2, 0)
    assert disk["hypervisor_percent"] == approx(20, abs=2)
    assert disk["io_percent"] == approx(5, abs=1)
    assert disk["guest_percent"] == disk["vhost_percent"] == disk["exits_per_second"] == 0
    assert net["vhost_percent"] > 0 == net["hypervisor_percent"]
    assert net["cpu_percent"] == approx(net["vhost_percent"] + net["io_percent"])
    assert {"self", "soft"} <= set(waits(disk))

    # An emulator's instructions are not its guest's, and this host has no cache events.
    assert soft["cpu_percent"] == approx(10, abs=1)
    for guest, key in (soft, "guest_percent"), (soft, "ipc"), (disk, "llc_miss_percent"):
        assert (guest[key], guest["missing"][key]) == (None, "not supported")


def test_cache_figures(emulated_host):
    emulated_host.run("rm -f /tmp/calls; mkfifo /tmp/calls")
    with simulated(emulated_host, ["-name", "busy", "-calls", "/tmp/calls"], ["-name", "quiet"]):
        command = ["sh", "-c", "echo 50 >/tmp/calls; cat /tmp/calls"]
        options = ["--counters=16", "-e", "l2-accesses=L1-dcache-load-misses,l2-misses=LLC-loads"]
        report = stat(emulated_host, *options, "--", *command, env=cache_double(emulated_host))
    busy, quiet = report["guests"]["busy"], report["guests"]["quiet"]
    for event, (_, _, times) in STAND_INS.items():
        assert (busy["counts"][event], quiet["counts"][event]) == (50 * times, 0)
    for level, misses in ("l1d", 20), ("l2", 50), ("llc", 40):
        assert busy[f"{level}_miss_percent"] == approx(misses)
        assert busy[f"{level}_hit_percent"] == approx(100 - misses)
    assert busy["memory_accesses_per_second"] == approx(50 * 5 / busy["seconds"])
    assert quiet["missing"]["l1d_miss_percent"] == "undefined"
    assert busy["missing"]["l1i_miss_percent"] == "not supported"
    assert report["columns"]["memory_accesses_per_second"] == {
        "source": "LLC-load-misses + LLC-store-misses",
        "not_supported": None,
    }


def test_events_that_take_turns_are_scaled(emulated_host):
    with simulated(emulated_host, ["-name", "busy", "-vcpu-load", "900", "-period", "1000"]):
        options = ["--counters=1", "-e", "cycles:h,instructions:h"]
        busy = stat(emulated_host, *options, "busy", "--", "sleep", "0.6")["guests"]["busy"]
    assert busy["counted_percent"] == approx(50, abs=8)
    # An instruction takes a nanosecond here.
    assert busy["instructions:h_per_second"] == approx(busy["cpu_percent"] * 1e7, rel=0.02)


def test_guests_that_come_and_go_spoil_nothing(emulated_host):
    steady = ["-name", "steady", "-vcpu-load", "1000", "-period", "10000"]
    with simulated(emulated_host, steady, ["-name", "old", *steady[2:]]) as (_, old):
        script = f"{SIMULATED} -name new -vcpu-load 1000 -period 10000 & kill {old.pid}; "
        script += "sleep 0.8; kill $!"
        command = [*STAT, "--json", "-I", "200", "-o", "/tmp/stat.json", "--", "sh", "-c", script]
        emulated_host.run(command)
    reports = [json.loads(line) for line in emulated_host.read("/tmp/stat.json").splitlines()]
    first, second, third = [{each["name"]: each for each in r["guests"]} for r in reports[:3]]
    assert first["old"]["ended"] and "old" not in second
    assert third["new"]["cpu_percent"] == approx(10, abs=1.5)
    for guests in first, second, third:
        assert guests["steady"]["cpu_percent"] == approx(10, abs=1.5)


def test_names_stay_text(emulated_host):
    once = ["-I10", "-n1"]
    with simulated(emulated_host, *HOSTILE):
        table = emulated_host.run([*STAT, *once]).stdout
        as_json = emulated_host.run([*STAT, "--json", *once]).stdout
        as_csv = emulated_host.run([*STAT, "--csv", *once])
    assert is_plain(table + as_json + as_csv.stdout)
    assert all(f" {shown} " in table for shown in NAMES.values())
    assert re.search(r"^IPC +instructions / cycles$", table, re.MULTILINE)
    assert set(NAMES) <= {guest["name"] for guest in json.loads(as_json)["guests"]}

    rows = {row["guest"]: row for row in csv.DictReader(io.StringIO(as_csv.stdout))}
    assert {"<script>", "'=cmd()", "a;b", 'a;\'=b,"c"\\', NAMES[ESCAPES]} <= set(rows)
    assert rows["a;b"]["llc_miss_percent"] == "not supported"
    assert "LLC-load-misses / LLC-loads" in as_csv.stderr


def test_top_on_a_terminal(emulated_host):
    hog = ["-name", ESCAPES, "-smp", "2", "-vcpu-load", "10000", "-period", "10000"]
    victim = ["-name", "guest==cmd()", "-vcpu-load", "2000", "-period", "10000"]
    with (
        simulated(emulated_host, hog, victim),
        Terminal(emulated_host, ["virtio-perf", "top", "-d", "0.2"], columns=120) as top,
    ):
        top.expect(b"Hog: " + NAMES[ESCAPES].encode())
        top.expect(b"Victim: =cmd()")
        top.expect(b"Not supported here: L1D-MISS%")
        top.type(b"e")
        top.expect(b"kvm_entry to kvm_exit")
        top.type(b"e>")
        top.expect(b"by GUEST%")
        top.type(b"q")
        assert top.wait() == 0
    assert b"\x1b]" not in top.output and b"\x9b" not in top.output


def test_export(emulated_host):
    def scrape():
        head, body = http(emulated_host, 9473, "GET /metrics")
        assert " 200 " in head and "text/plain" in head and is_plain(body)
        return parse_metrics(body)

    def values(samples, metric, **wanted):
        matching = (each for each in samples if each[0] == metric)
        return [value for _, labels, value in matching if wanted.items() <= labels.items()]

    busy = ["-name", "busy", "-vcpu-load", "1000", "-period", "10000"]
    no_vcpus = ["-name", "soft", "-smp", "0"]
    with (
        simulated(emulated_host, busy, ["-name", "a;b"], no_vcpus, *HOSTILE) as qemus,
        emulated_host.start(["virtio-perf", "export"]) as export,
    ):
        export.wait_for_output("serving http://127.0.0.1:9473/metrics")
        first = scrape()
        qemus[1].signal(signal.SIGKILL)
        emulated_host.run("sleep 0.1")
        second = scrape()
        stall = "for _ in $(seq 100); do exec {fd}<>/dev/tcp/127.0.0.1/9473; printf G >&$fd; done"
        with emulated_host.start(f"trap '' PIPE; {stall}; echo stalled; exec sleep 1000") as others:
            others.wait_for_output("stalled")
            assert scrape()
            # The server has not had to wait for them to time out.
            established = "grep -c ' 0100007F:2501 [0-9A-F:]* 01 ' /proc/net/tcp"
            assert emulated_host.run(established).stdout == "63\n"
        assert " 404 " in http(emulated_host, 9473, "GET /")[0]
        assert " 405 " in http(emulated_host, 9473, "POST /metrics")[0]
        assert emulated_host.run("grep -c ' 0100007F:2501 .* 0A ' /proc/net/tcp").stdout == "1\n"
        taken = emulated_host.run("virtio-perf export --listen 9473", check=False)
        export.signal(signal.SIGTERM)
        export.wait()
    assert taken.status == 1 and "--listen" in taken.stderr
    assert set(NAMES.values()) <= {labels.get("guest") for _, labels, _ in first}
    assert [len(values(each, "guest_info", guest="a;b")) for each in (first, second)] == [2, 1]
    [before], [after] = (
        values(each, "cpu_seconds_total", guest="busy", mode="hypervisor")
        for each in (first, second)
    )
    assert after - before >= 0.009
    modes = {labels.get("mode") for _, labels, _ in second if labels.get("guest") == "soft"}
    assert modes == {None, "unknown", "vhost"}
    assert values(second, "event_supported", event="LLC-loads") == [0]
    assert values(second, "events_total", event="LLC-loads") == []
    assert values(second, "events_total", event="cycles", guest="busy") == [0]


@pytest.mark.parametrize("address", ["127.0.0.1", "[::]"])
def test_export_refuses_guests(emulated_host, address):
    def status(client, holder, user=None):
        """The holder inherits the connection, and so looks as if it had made it."""
        script = f"""
            exec 3<>/dev/tcp/{client}/9474
            coproc {{ exec {holder}; }}
            trap "kill $! 2>/dev/null; wait" EXIT
            read -u $COPROC
            printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3
            cat <&3
        """
        answer = emulated_host.run(["bash", "-c", script], user=user).stdout
        code = int(answer.split()[1])
        assert ("virtio_perf_" in answer) == (code == 200)
        return code

    emulated_host.run("cp /usr/bin/dash /tmp/passt")
    waiting = "-c 'echo; read line'"
    clients = ["127.0.0.1", "::ffff:127.0.0.1", *(["::1"] if address == "[::]" else [])]
    with (
        simulated(emulated_host, ["-name", "of-root"]),
        emulated_host.start([SIMULATED], user="user") as qemu,
        emulated_host.start(["virtio-perf", "export", f"--listen={address}:9474"]) as export,
    ):
        qemu.wait_for_output("ready")
        export.wait_for_output("serving")
        for client in clients:
            assert status(client, f"sh {waiting}") == 200
            assert status(client, SIMULATED) == 403
        assert status("127.0.0.1", f"sh {waiting}", "other") == 200
        assert status("127.0.0.1", f"sh {waiting}", "user") == 403
        assert status("127.0.0.1", f"/tmp/passt {waiting}", "other") == 403


def test_refusals_and_endings(emulated_host):
    for command, status, message in [
        ("stat --json --csv", 2, "not both"),
        ("stat -I 0", 2, "10 milliseconds or more"),
        ("stat -e cycles,,", 2, "name is empty"),
        ("stat -e l9-misses=r1", 2, "choose from cycles, "),
        ("stat -e vm_exits", 2, "no hardware event"),
        ("stat --by thread", 2, '"guest" or "program"'),
        ("top -d nan", 2, "0.1 to 3600 seconds"),
        ("export --listen 127.0.0.1:99999", 2, "--listen takes"),
        ("stat nobody", 1, 'no running QEMU is called "nobody"'),
        ("stat -o /dev/full -- true", 1, "No space left"),
        ("stat -- sh -c 'exit 7'", 7, ""),
    ]:
        result = emulated_host.run(f"virtio-perf {command}", check=False)
        assert result.status == status and message in result.stderr, command
    assert "run as root" in emulated_host.run(STAT, user="user", check=False).stderr

    with emulated_host.start([*STAT, "--", "sh", "-c", "echo started; exec sleep 100"]) as counting:
        counting.wait_for_output("started")
        counting.signal(signal.SIGINT)
        assert "WAITS-FOR" in counting.wait().stdout
