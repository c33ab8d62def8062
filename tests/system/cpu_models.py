# SPDX-License-Identifier: GPL-2.0-or-later
"""Run Debian's two perfs as if on the CPUs that servers have."""

import re

from perf_tool import DATA, WORKLOAD

# By the value of PERF_CPUID.
MODELS = {
    "x86-64": {
        "Skylake": "GenuineIntel-6-55-4",
        "Ice Lake": "GenuineIntel-6-6A-6",
        "Sapphire Rapids": "GenuineIntel-6-8F-8",
        "Granite Rapids": "GenuineIntel-6-AD-1",
        "Alder Lake": "GenuineIntel-6-97-2",
        "Zen 2": "AuthenticAMD-23-31-0",
        "Zen 3": "AuthenticAMD-25-1-1",
        "Zen 4": "AuthenticAMD-25-11-1",
        "Zen 5": "AuthenticAMD-26-2-1",
    },
    "arm64": {
        "Neoverse N1": "0x00000000410fd0c0",
        "Neoverse N2": "0x00000000410fd490",
        "Neoverse V1": "0x00000000410fd400",
        "Neoverse V2": "0x00000000410fd4f0",
        "AmpereOne": "0x00000000c00fac30",
    },
}
PERFS = {"6.12": "linux-perf", "7.3": "linux-perf/trixie-backports"}
LENGTH = 50_000_000
LOOP = f"{WORKLOAD} loop {LENGTH}"
COMPLAINT = re.compile(r"(?i)^.*(syntax error|error:|warning:|fail|cannot|unable).*$", re.MULTILINE)


def start_guest(host, version):
    guest = host.start_guest(packages=[PERFS[version]])
    assert f"version {version}." in guest.run("perf --version").stdout
    return guest


def run_cleanly(guest, cpuid, command):
    """Returns its output. Its errors are the standard error's."""
    result = guest.run(command, env={"PERF_CPUID": cpuid})
    assert not COMPLAINT.findall(result.stderr), f"{cpuid}: {command}\n{result.stderr}"
    return result.stdout + result.stderr


def check_stat(guest, cpuid):
    for options in ("", "-d"):
        output = run_cleanly(guest, cpuid, f"perf stat {options} {LOOP}")
        for event in ("(?:cpu-)?cycles", "instructions"):
            count = re.search(rf"^ *(\d+) +{event} ", output, re.MULTILINE)
            assert count and 0.8 * LENGTH < int(count[1]) < 1.2 * LENGTH, f"{cpuid}:\n{output}"


def check_record(guest, cpuid):
    run_cleanly(guest, cpuid, f"perf record -o {DATA} {LOOP}")
    report = run_cleanly(guest, cpuid, f"perf report -i {DATA} --stdio")
    assert re.search(r"of event '.*cycles", report), report
    assert re.search(r"9\d\.\d+% .* loop", report), report


def check_top(guest, cpuid):
    # It ends when its input does.
    command = "sleep 1000 | stdbuf -oL perf top --stdio -d 1 -E 5"
    with guest.start(command, env={"PERF_CPUID": cpuid}) as top:
        top.wait_for_output("[k]")
    assert re.search(r"PerfTop.*cycles", top.stdout), top.stdout
    assert not COMPLAINT.findall(top.stderr), top.stderr


def check_list(guest, cpuid):
    listing = run_cleanly(guest, cpuid, "perf list")
    assert "instructions" in listing and "vcpu_clock" in listing
