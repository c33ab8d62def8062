# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev test: the linters and every test suite."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

from .. import conformance, coverage, instrumentation, kernel, lint, programs, qtest, toolchain
from ..arch import ARCHES, NATIVE
from ..options import KERNELS, SUITES
from ..outcome import Tally, keep_log
from ..paths import SOURCE
from ..qemu_source import NEWEST
from ..steps import RigError, locked, say

# The system tests whose subject is the module.
MODULE_TESTS = """
    batching contention counting cpu_models groups hypervisor_scope lifecycle many_vcpus
    masked_interrupts multiplexing native_pmu parallel perf_api perf_commands sampling soak
    transports users vcpu_events
""".split()
# The system tests on the tcg host, where QEMU and our programs can be instrumented. A whole
# guest under the emulated x86 host's KVM would then take longer for a sample than its period.
NATIVE_TESTS = """
    test_doctor.py::test_denied_gives_the_line_to_ask_for test_lifecycle.py
    test_migration.py::test_every_cpu_goes_on_under_tcg test_operator.py test_trace.py
    test_trace_hostile.py test_transports.py test_vcpu_events.py::test_the_clock_samples_under_tcg
""".split()


def _meson_tests(tally: Tally, selection: list[str], words: list[str]) -> None:
    instrumented = instrumentation.applies_to(NATIVE)
    directory = programs.build_directory(NATIVE, instrumented)
    log = directory / "meson-logs/testlog.json"
    with locked(directory):
        programs.compile_all(NATIVE, instrumented)
        log.unlink(missing_ok=True)
        command = ["meson", "test", "-C", str(directory), *selection, *words]
        meson = subprocess.run(command, capture_output=True, text=True, check=False)
        results = (
            [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        )
    for result in results:
        if result["result"] == "SKIP":
            tally.skip(result["name"], "skipped itself")
        else:
            output = f"{result.get('stdout', '')}\n{result.get('stderr', '')}"
            succeeded = result["result"] in ("OK", "EXPECTEDFAIL")
            tally.record_program(result["name"], succeeded, output)
    if not results:
        tally.record("meson test", False, meson.stdout + meson.stderr)


def _unit(tally: Tally, words: list[str]) -> None:
    _meson_tests(tally, ["--no-suite=fuzz"], words)


def _fuzz(tally: Tally, words: list[str]) -> None:
    _meson_tests(tally, ["--suite=fuzz"], words)


def _qtest_newest(tally: Tally, words: list[str]) -> None:
    qtest.run_here(tally, words, NEWEST)


def _outcome(case: ElementTree.Element) -> str:
    if any(part.tag in ("failure", "error") for part in case):
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def _system(tally: Tally, words: list[str], directory: str = "tests/system") -> None:
    # Each worker boots machines of its own, which a few chosen tests would not repay.
    workers = 0 if words else min(4, len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        command = ["python3", "-m", "pytest", f"--junit-xml={report}", "--durations=5"]
        command += [f"--override-ini=testpaths={directory}"]
        command += [f"--numprocesses={workers}", "--dist=loadfile", *words]
        status = subprocess.run(command, cwd=SOURCE, check=False).returncode
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    for case in cases:
        # A fixture that fails leaves its machines' logs in its message.
        for error in case.iter("error"):
            keep_log(f"{case.get('classname')}-{case.get('name')}", error.text or "")
        file = case.get("classname", "").replace(".", "/")
        tally.outcomes[f"{file}.py::{case.get('name')}"] = _outcome(case)
    counts = Counter(map(_outcome, cases))
    tally.passed += counts["passed"]
    tally.failed += counts["failed"]
    tally.skipped += counts["skipped"]
    if status and not counts["failed"]:
        tally.record("pytest", False, f"it ended with status {status}")


def _spec_driver(tally: Tally, words: list[str]) -> None:
    # It is over before workers would have started.
    _system(tally, ["--numprocesses=0", *words], "tests/spec-driver")


def _platforms(tally: Tally, words: list[str]) -> None:
    _system(tally, ["--other-platforms", *(words or ["--numprocesses=2"])])


def _libvirt(tally: Tally, words: list[str]) -> None:
    _system(tally, words, "tests/libvirt")


def _packages(tally: Tally, words: list[str]) -> None:
    # The files share roots that are costly to make.
    _system(tally, ["--numprocesses=0", *words], "tests/packages")


def _kernels(tally: Tally, words: list[str]) -> None:
    """Leading words may name the kernels; the rest are for pytest."""
    chosen = list(takewhile(lambda word: word in KERNELS, words))
    tests = words[len(chosen) :] or [f"tests/system/test_{name}.py" for name in MODULE_TESTS]
    for series in chosen or KERNELS:
        for arch in ARCHES.values():
            warnings = kernel.module_warnings(kernel.get(series, arch))
            tally.record(f"module for {series} on {arch.name}", not warnings, "\n".join(warnings))
        _system(tally, [f"--guest-kernel={series}", *tests])


def _conformance(tally: Tally, words: list[str]) -> None:
    """Goes by the suites before it. Alone, it runs what the table needs."""
    musts, rows = conformance.device_musts(), conformance.read_table()
    if not tally.outcomes:
        _run_suites(tally, ["qtest", "qtest-kvm"], [])
        _system(tally, sorted({name for row in rows for name in row.system_tests}))
    faults = conformance.faults(musts, rows, tally.outcomes)
    tally.record(f"tests of the device's {len(musts)} MUSTs", not faults, "\n".join(faults))


def _coverage(tally: Tally, words: list[str]) -> None:
    instrumentation.switch_on()
    coverage.forget_counts()
    _run_suites(tally, ["unit", "fuzz", "qtest", "qtest-kvm"], [])
    coverage.report(tally)


def _sanitizers(tally: Tally, words: list[str]) -> None:
    """Words may name one suite, and then its own."""
    instrumentation.switch_on()
    if words:
        _run_suites(tally, words[:1], words[1:])
        return
    _run_suites(tally, ["unit", "fuzz", "qtest", "qtest-kvm", "spec-driver"], [])
    _system(tally, [f"tests/system/{name}" for name in NATIVE_TESTS])


RUNNERS: dict[str, Callable[[Tally, list[str]], None]] = {
    "lint": lint.run_all,
    "unit": _unit,
    "fuzz": _fuzz,
    "qtest": qtest.run_here,
    "qtest-kvm": qtest.run_under_kvm,
    "qtest-newest": _qtest_newest,
    "spec-driver": _spec_driver,
    "system": _system,
    "conformance": _conformance,
    "coverage": _coverage,
    "sanitizers": _sanitizers,
    "kernels": _kernels,
    "platforms": _platforms,
    "libvirt": _libvirt,
    "packages": _packages,
}


def _run_suites(tally: Tally, suites: Sequence[str], words: list[str]) -> None:
    for suite in suites:
        if suite not in RUNNERS:
            raise RigError(f"no suite is named {suite}; there are {', '.join(RUNNERS)}")
        say(f"suite {suite}")
        started = time.monotonic()
        try:
            RUNNERS[suite](tally, words)
        except RigError as error:
            tally.record(f"the {suite} suite", False, str(error))
        say(f"suite {suite} took {time.monotonic() - started:.0f} s")


def main(arguments: argparse.Namespace) -> int:
    toolchain.install_test_tools()
    tally = Tally()
    _run_suites(tally, [arguments.suite] if arguments.suite else SUITES, arguments.words)
    print(tally)
    return 1 if tally.failed else 0
