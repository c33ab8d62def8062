# SPDX-License-Identifier: GPL-2.0-or-later
"""How the costs grow with vCPUs and tasks, and what other VMs pay."""

from __future__ import annotations

from dataclasses import dataclass

from rig.hosts import Host, start_host
from rig.steps import say

from .measure import Subject, figures
from .rows import Row

VCPUS = (1, 8, 64)
TASKS = (2, 30, 1000)
GUESTS = (0, 1, 100)

VCPU_OPERATIONS = {
    "snapshot": "Snapshot by QEMU",
    "snapshot_beside_opens": "The same, while another vCPU opens events",
    "rearm": "Disarm and arm",
    "set_period": "Set a period",
    "exit_check": "Look for samples, at each exit to QEMU",
    "open": "Open and close, for each vCPU",
}
BYSTANDER_EXITS = {"in_kernel": "that stays in the kernel", "to_vmm": "that reaches its VMM"}


@dataclass(frozen=True)
class Series:
    """One operation at several sizes."""

    title: str
    counted: str
    # By size: the median and the worst.
    costs: dict[int, tuple[float, float]]


def _program_series(
    host: Host, program: str, counted: str, sizes: tuple[int, ...], titles: dict[str, str]
) -> list[Series]:
    say(f"measuring {', '.join(map(str, sizes))} {counted} on {host.arch.name}")
    runs = {size: figures(host.run([program, str(size)])) for size in sizes}
    return [
        Series(
            title,
            counted,
            {size: (run[f"{name}_median"], run[f"{name}_worst"]) for size, run in runs.items()},
        )
        for name, title in titles.items()
    ]


def _bystander(host: Host) -> list[Series]:
    titles = {
        name: f"Another VM's MMIO exit {kind}, {host.arch.name}"
        for name, kind in BYSTANDER_EXITS.items()
    }
    return _program_series(host, "virtio-perf-bench-bystander", "guests", GUESTS, titles)


def _tasks(host: Host) -> Series:
    say(f"measuring {', '.join(map(str, TASKS))} tasks")
    with host.start_guest() as guest:
        subject = Subject(host, guest)
        costs = {
            tasks: subject.cost(Row("tasks", "", 0, "switch-threads", 1, 1000, str(tasks)))
            for tasks in TASKS
        }
    return Series(
        "Task switch, each task with its own event",
        "tasks",
        {tasks: (cost.median, cost.worst) for tasks, cost in costs.items()},
    )


def measure(kind: str) -> list[Series]:
    with start_host(kind) as host:
        results = _bystander(host)
        results += _program_series(host, "virtio-perf-bench-vcpus", "vCPUs", VCPUS, VCPU_OPERATIONS)
        results.append(_tasks(host))
    if kind == "emulated":
        with start_host(kind, arch="x86-64") as host:
            results += _bystander(host)
    return results


def as_table(results: list[Series], unit: str) -> str:
    lines = [f"Median (and worst) cost, in {unit}.", ""]
    for series in results:
        lines.append(series.title)
        lines += (
            f"  {size:>5} {series.counted:<8}{round(median):>10,} ({round(worst):,})"
            for size, (median, worst) in series.costs.items()
        )
    return "\n".join(lines)
