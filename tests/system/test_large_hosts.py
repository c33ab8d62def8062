# SPDX-License-Identifier: GPL-2.0-or-later
"""record and top on a host with three core types, an offline CPU, or very many CPUs."""

import host_pmu
import pytest
from monitoring import simulated, stat
from perf_tool import WORKLOAD
from profile_tool import RECORDING, fetch

from rig.hosts import start_host

CPUS = "/sys/devices/system/cpu"
ON_EACH_CPU = " & ".join(f"taskset -c {cpu} {WORKLOAD} loop 2e7" for cpu in range(3)) + "; wait"


@pytest.fixture(scope="module")
def host():
    options = {"broker": False, "cpus": 4, "kernel_args": ["maxcpus=3"]}
    with start_host("emulated", arch="x86-64", **options) as started:
        assert started.read(f"{CPUS}/offline") == b"3\n"
        yield started


def test_record_samples_every_core_type(host, tmp_path):
    command = ["virtio-perf", "record", "-a", "-c", "1000003", "-o", RECORDING]
    hybrid = host_pmu.environment(host, core_types=3)
    result = host.run([*command, "--", "sh", "-c", ON_EACH_CPU], env=hybrid)
    rows = fetch(host, tmp_path, result.stderr).rows("cpu,function")
    counts = [rows[str(cpu), "loop_[hu]", WORKLOAD] for cpu in range(3)]
    assert counts == pytest.approx([20] * 3, abs=1)


def test_every_event_has_a_turn_in_an_interval(host):
    # The emulator cannot run so many, and a turn's length goes by this file alone.
    host.run(f"echo 0-255 >/tmp/possible; mount --bind /tmp/possible {CPUS}/possible")
    with simulated(host, ["-name", "busy", "-vcpu-load", "900", "-period", "1000"]):
        events = ",".join(f"{name}:h" for name in ("cycles", "instructions", "branches", "r40"))
        report = stat(host, "--counters=1", "-e", events, "-I", "300", "-n", "1")
    counts = report["guests"]["busy"]["counts"]
    assert len(counts) == 4 and all(counts.values()), counts
