# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-perf trace and the agent, with a guest of two vCPUs."""

import json
import re
import signal

import pytest
from trace_tool import SEEKS, instances, offsets, report, seeks, summary, trace

from rig.hosts import start_host

CONSENT = "/etc/virtio-perf/agent.conf"
# Its buffer holds a million events, so a loaded machine loses none.
WIDE = "[trace]\nallow = true\nevents = *\nfunctions = *\nmax-buffer-kb = 50000\n"


@pytest.fixture(scope="module")
def host():
    with start_host("tcg") as host:
        yield host


@pytest.fixture(scope="module")
def guest(host):
    # Tracing patches the kernel's code by way of an int3. With a thread for each vCPU, TCG can
    # run that int3 after it has been replaced, and the guest then panics.
    return host.start_guest(agent=WIDE, smp=2, memory_mib=512, one_thread=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "t.dat"


def guest_file(out, guest):
    return out.with_name(f"t-{guest.name}.dat")


def start(host, guest, *options):
    process = host.start(trace(guest, *options))
    process.wait_for_output("tracing;")
    return process


def interrupt(process):
    process.signal(signal.SIGINT)
    return process.wait()


def wait_for_clean_up(guest):
    guest.run("while ls /sys/kernel/tracing/instances | grep -q .; do sleep 0.1; done", timeout=60)


def test_a_million_events_arrive_in_order(host, guest, out):
    result = host.run(trace(guest, *SEEKS, "-o", out, "-b", 50000, command=seeks(10**6)))
    totals = summary(result.stderr, guest.name)
    assert (totals.events, totals.lost) == (10**6, 0)
    assert offsets(report(guest_file(out, guest))) == list(range(10**6))
    assert instances(guest) == []


def test_events_decode_as_in_the_guest(host, guest, out):
    events = ["-e", "sched:sched_process_exec", "-e", "signal:signal_generate"]
    events += ["-e", "task:task_newtask", "-e", "timer:hrtimer_start"]
    script = "echo pid $$; kill -CONT $$; /bin/true; exec sleep 0.01"
    record = ["trace-cmd", "record", "--compression=none", "-o", "/tmp/own.dat", *events]
    tracer = start(host, guest, *events, "-o", out)
    pid = re.search(r"pid (\d+)", guest.run([*record, "sh", "-c", script]).stdout)[1]
    interrupt(tracer)
    guest.copy_out("/tmp/own.dat", out.with_name("own.dat"))

    def lines(path):
        """From the script's start to its sleep: the two traces begin and end apart."""
        span = re.search(rf"(?s)/sh pid={pid} .*-{pid} [^\n]*_wakeup.*?\n", report(path))
        found = re.findall(rf"-{pid} +(\[\d+\]).*?\d+\.\d+: (.*)", span[0])
        # A tick can come between the two traces' copies of an event, which then differ in order.
        return [(cpu, text) for cpu, text in found if "function=tick_" not in text]

    own = lines(out.with_name("own.dat"))
    assert {text.split(":")[0] for _, text in own} == {e.split(":")[1] for e in events[1::2]}
    assert lines(guest_file(out, guest)) == own


def test_a_stalled_reader_loses_counted_events_and_holds_up_nobody(host, guest, out):
    stalled = start(host, guest, *SEEKS, "-o", out, "-b", 64)
    stalled.signal(signal.SIGSTOP)
    other = host.run(trace(guest, *SEEKS, "-o", out.with_name("other"), command=seeks(80000)))
    assert summary(other.stderr, guest.name).events == 80000
    stalled.signal(signal.SIGCONT)

    totals = summary(interrupt(stalled).stderr, guest.name)
    assert totals.lost > 0
    assert totals.events + totals.lost == 80000
    text = report(guest_file(out, guest))
    assert "EVENTS DROPPED" in text
    assert len(offsets(text)) == totals.events
    assert offsets(text) == sorted(set(offsets(text)))


@pytest.mark.parametrize("victim", ["reader", "session"])
def test_a_kill_leaves_no_tracing_behind(host, guest, out, victim):
    tracer = start(host, guest, *SEEKS, "-o", out)
    [instance] = instances(guest)
    if victim == "reader":
        tracer.signal(signal.SIGSTOP)
        guest.run(seeks(30000))
        tracer.kill()
    else:
        guest.run(f"kill -KILL {instance.split('-')[-1]}")
        assert "the stream was cut" in tracer.wait(check=False).stderr
        report(guest_file(out, guest))
    wait_for_clean_up(guest)


@pytest.mark.parametrize("name", ["t.dat", "t.json"])
def test_a_full_disk_leaves_a_readable_file(host, guest, tmp_path, name):
    both_cpus = "taskset 1 $0 $1 3000; taskset 2 $0 $1 60000"
    options = [*SEEKS, "-o", f"{tmp_path}/disk/{name}", *["--perfetto"] * (name == "t.json")]
    words = trace(guest, *options, command=["sh", "-c", both_cpus, *seeks(1)])
    script = """
        mkdir "$0/disk"; mount -t tmpfs -o size=1500k none "$0/disk"
        "$@"; status=$?; cp "$0"/disk/* "$0"; exit $status"""
    # The build root is no mount point, and its mounts are private already.
    unshare = ["unshare", "--mount", "--propagation=unchanged"]
    result = host.run([*unshare, "sh", "-c", script, str(tmp_path), *words], check=False)
    guest.run("pidwait -f 'virtio-perf-workload seeks'", check=False)

    assert result.status == 1
    assert "No space left on device" in result.stderr
    totals = summary(result.stderr, guest.name)
    if name == "t.dat":
        kept = offsets(report(tmp_path / name, guest_file(tmp_path / name, guest)))
    else:
        records = json.loads((tmp_path / name).read_text())
        kept = [record["args"]["offset"] for record in records if record["ph"] == "i"]
    assert len(kept) == totals.events > 3000
    assert totals.lost > 0


def test_functions_and_fields_print_live(host, guest):
    options = ["--live", "-l", "ksys_l*seek", "-e", "sched_process_exec", *SEEKS]
    text = host.run(trace(guest, *options, command=seeks(3))).stdout
    assert re.search(r"sched_process_exec: filename=/usr/bin/virtio-perf-workload pid=\d+", text)
    calls = re.findall(r"perf-wor-\d+ .*: (?:sys_enter_lseek: .* (offset=\d)|.* (ip=\w+))", text)
    assert ["".join(call) for call in calls] == [
        word for n in range(3) for word in (f"offset={n}", "ip=ksys_lseek")
    ]
    times = [float(time) for time in re.findall(r"\] +(\d+\.\d+):", text)]
    assert times == sorted(times)


def test_perfetto_shows_tasks_on_cpus(host, guest, tmp_path):
    path = tmp_path / "t.json"
    naps = ["virtio-perf-workload", "nap", "20"]
    result = host.run(trace(guest, "--perfetto", "-o", path, "-e", "sched_switch", command=naps))
    records = json.loads(path.read_text())
    assert sum(r["ph"] == "i" for r in records) == summary(result.stderr, guest.name).events
    assert any(r["ph"] == "X" and r["name"] == "virtio-perf-wor" for r in records)
    assert {"name": guest.name} in [r["args"] for r in records if r["ph"] == "M"]


def test_the_guests_own_options_send_no_stacks(host, guest):
    option = "/sys/kernel/tracing/options/stacktrace"
    guest.run(f"echo 1 >{option}")
    result = host.run(trace(guest, "--live", *SEEKS, command=seeks(3)))
    guest.run(f"echo 0 >{option}")
    assert summary(result.stderr, guest.name).events == 3


def test_a_file_that_was_there_becomes_private(host, guest, out):
    out.touch()
    out.chmod(0o644)
    host.run([*trace(guest, *SEEKS, "-o", out), "--", "true"])
    assert out.stat().st_mode & 0o777 == 0o600


def test_the_status_is_the_commands(host, guest, out):
    words = trace(guest, *SEEKS, "-o", out, command=["sh", "-c", "exit 7"])
    assert host.run(words, check=False).status == 7


NARROW = (
    "\ufeff[Trace]\r\n\r\nAllow = TRUE\r\nevents = SCHED:*; irq\r\n"
    "deny-events = sched_process_*\r\nfunctions = vfs_read\r\nmax-buffer-kb = 64\r\n"
)


@pytest.mark.parametrize(
    ("consent", "options", "message"),
    [
        (None, "-e sched", 'does not allow "trace"'),
        ("[trace]\nallow = false\nevents = *\n", "-e sched", 'does not allow "trace"'),
        ("[trace]\nallow = true\n", "-e sched_switch", "allow the event sched:sched_switch"),
        ("[trace]\nallow = true\nevent = *\n", "-e sched", "has a mistake"),
        (NARROW, "-e sched_switch -e irq:* -l vfs_read", None),
        (NARROW, "-e kmem:kfree", "does not allow the event kmem:kfree"),
        (NARROW, "-e sched", "does not allow the event sched:sched_process_"),
        (NARROW, "-l vfs_read*", "does not allow the function vfs_read"),
        (NARROW, "-l vfs_read:traceoff", "is not a function"),
        (NARROW, "-l no_such_function", "no function"),
        (NARROW, "-e ../../../events/kmem", "is not an event"),
        (NARROW, "-e nothing", 'no event matches "nothing"'),
        (NARROW, "-e sched_switch -f nothing==1", "does not fit sched:sched_switch: Field not"),
        (NARROW, "-e sched_switch -b 65", "buffer-kb can be 8 to 64"),
    ],
    ids=lambda value: "narrow" if value == NARROW else None,
)
def test_the_guests_admin_decides(host, guest, out, consent, options, message):
    guest.run(["mv", CONSENT, "/tmp/agent.conf"])
    if consent:
        guest.write(CONSENT, consent)
    result = host.run([*trace(guest, *options.split(), "-o", out), "--", "true"], check=False)
    guest.run(["mv", "/tmp/agent.conf", CONSENT])
    assert result.status == (1 if message else 0), result.stderr
    assert (message or "events") in result.stderr
    assert out.exists() == (not message)
    assert instances(guest) == []


@pytest.mark.parametrize("change", ["unbind", "migrate"])
def test_a_trace_ends_cleanly_and_the_agent_goes_on(host, guest, out, change):
    tracer = start(host, guest, *SEEKS, "-o", out)
    if change == "migrate":
        guest.migrate()
    else:
        guest.run(
            "cd /sys/bus/virtio/drivers/virtio_perf; d=$(ls -d virtio*);"
            "echo $d >unbind; echo $d >bind"
        )
    result = tracer.wait(check=False)
    assert result.status == 1
    assert "ends early" in result.stderr
    report(out, guest_file(out, guest))
    wait_for_clean_up(guest)

    guest.run(
        "until [ $(ls -l /proc/$(cat /run/agent.pid)/fd | grep -c 'agent$') = 8 ];"
        "do sleep 0.1; done"
    )
    again = host.run(trace(guest, *SEEKS, "-o", out, command=seeks(10)))
    assert summary(again.stderr, guest.name).events == 10
