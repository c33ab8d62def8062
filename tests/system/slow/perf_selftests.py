# SPDX-License-Identifier: GPL-2.0-or-later
"""Debian's `perf test` passes on our device whatever it passes on KVM's vPMU.

Too slow for the default suite:

    ./dev test system tests/system/slow/perf_selftests.py -s

The vPMU's results are kept in the cache. Of the tests that passed there, those
that open no perf event are not run again.
"""

import json
import re
from dataclasses import asdict, dataclass

from rig import kernel, userland
from rig.arch import ARM64
from rig.options import DEFAULT_KERNEL
from rig.paths import SOURCE, STORE
from rig.steps import digest

# What perf's shell tests call.
PACKAGES = ["bc", "python3"]
# On the guest's clock, which a busy machine does not hurry.
SECONDS_PER_TEST = 20
TRACE = "/sys/kernel/tracing/instances/opens"
EXCEPTIONS = {
    "Number of exit events of a simple workload": "races with SIGCHLD, on the vPMU too",
}
VERDICT = re.compile(r"^ *[\d.]+: (.*?) *: (Ok|Skip|FAILED)", re.MULTILINE)


@dataclass
class Outcome:
    verdicts: dict[str, str]
    opens_events: bool
    log: str

    @property
    def passed(self):
        return {name for name, verdict in self.verdicts.items() if verdict == "Ok"}


def start_guest(host, pmu):
    # The vPMU denies nothing, and perf's metrics need raw events.
    policy = (SOURCE / "policies/developer.conf").read_text()
    guest = host.start_guest(pmu=pmu, policy=policy, packages=PACKAGES, memory_mib=1536)
    guest.run(f"mkdir {TRACE}; echo 1 >{TRACE}/events/syscalls/sys_enter_perf_event_open/enable")
    return guest


def list_tests(guest):
    return re.findall(r"^ *(\d+): ", guest.run("perf test list 2>&1").stdout, re.MULTILINE)


def run_test(guest, number):
    script = f"""
        cd /tmp; : >{TRACE}/trace
        timeout --signal=KILL {SECONDS_PER_TEST} perf test -v {number} >log 2>&1
        pkill --signal KILL --exact perf
        cat log; grep -q perf_event_open {TRACE}/trace
    """
    result = guest.run(script, check=False, timeout=3600)
    verdicts = dict(VERDICT.findall(result.stdout))
    print(number, verdicts or "took too long", flush=True)
    return Outcome(verdicts, result.status == 0, result.stdout[-4000:])


def vpmu_outcomes(host):
    key = digest(userland.disk(ARM64, PACKAGES).name, kernel.get(DEFAULT_KERNEL, ARM64).release)
    kept = STORE / f"perf-test-vpmu-{key}.json"
    outcomes = json.loads(kept.read_text()) if kept.exists() else {}
    if not outcomes:
        with start_guest(host, "vpmu") as guest:
            outcomes = {number: asdict(run_test(guest, number)) for number in list_tests(guest)}
        kept.write_text(json.dumps(outcomes, indent=1))
    return {number: Outcome(**fields) for number, fields in outcomes.items()}


def test_the_vpmu_passes_enough_to_compare_with(emulated_host):
    outcomes = vpmu_outcomes(emulated_host).values()
    assert sum(bool(outcome.passed) and outcome.opens_events for outcome in outcomes) >= 20


def test_what_passes_on_the_vpmu_passes_on_the_device(emulated_host):
    expected = vpmu_outcomes(emulated_host)
    failures = {}
    with start_guest(emulated_host, "virtio") as guest:
        for number, theirs in expected.items():
            if theirs.passed and theirs.opens_events:
                ours = run_test(guest, number)
                missed = theirs.passed - ours.passed - EXCEPTIONS.keys()
                failures |= dict.fromkeys(missed, ours.log)
    assert not failures, "\n".join(f"--- {name} ---\n{log}" for name, log in failures.items())
