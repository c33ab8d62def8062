# SPDX-License-Identifier: GPL-2.0-or-later
"""Count test results across runners."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .paths import FAILURES


def keep_log(test: str, text: str) -> None:
    """What is printed of a failure is cut short, so the whole of it goes to a file."""
    FAILURES.mkdir(exist_ok=True)
    with (FAILURES / f"{re.sub(r'[^A-Za-z0-9.]+', '-', test)[:200]}.log").open("a") as file:
        file.write(text)


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    # Whether each case that has a name of its own "passed", "failed" or "skipped".
    outcomes: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"

    def record(self, name: str, passed: bool, details: str = "", shown: int = 0) -> None:
        """Print only the last `shown` characters of the details, unless that is 0."""
        if passed:
            self.passed += 1
            print(f"ok      {name}", flush=True)
        else:
            self.failed += 1
            keep_log(name, details)
            print(f"FAILED  {name}\n{details[-shown:]}", flush=True)

    def skip(self, name: str, reason: str) -> None:
        self.skipped += 1
        print(f"skipped {name}: {reason}", flush=True)

    def record_program(self, name: str, succeeded: bool, output: str) -> None:
        """Count each case of a program that speaks TAP, and otherwise the program."""
        cases = [line for line in output.splitlines() if line.startswith("ok ")]
        skipped = sum("# skip" in line.lower() for line in cases)
        for line in cases:
            for case in line.split()[2:3]:
                self.outcomes[case] = "skipped" if "# skip" in line.lower() else "passed"
        self.skipped += skipped
        self.passed += len(cases) - skipped
        if not succeeded or "\nnot ok " in output:
            self.record(name, False, output, shown=8000)
        elif cases:
            print(f"ok      {name}: {len(cases)} cases", flush=True)
        else:
            self.record(name, True)
