# SPDX-License-Identifier: GPL-2.0-or-later
"""Run stock perf in a VM, and read what it prints."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

WORKLOAD = "virtio-perf-workload"
NOT_COUNTED = "<not counted>"
NOT_SUPPORTED = "<not supported>"
DATA = "/tmp/perf.data"
# Leaves out seconds of work that has nothing to do with the PMU.
RECORD = "perf record --no-bpf-event --no-buildid --no-buildid-cache"
STAT = "perf stat --field-separator ';'"
SYSFS = "/sys/bus/event_source/devices"


@dataclass(frozen=True)
class Count:
    # Scaled, as perf shows it; or NOT_COUNTED or NOT_SUPPORTED.
    value: float | str
    event: str
    running_ns: int
    running_percent: float
    # The CPU, thread or time that perf puts first on the line, if any.
    label: str


def parse_stat(text, labelled=False):
    counts = []
    for fields in csv.reader(text.splitlines(), delimiter=";"):
        label = fields.pop(0).strip() if labelled and fields else ""
        if len(fields) >= 7 and fields[2]:
            value = fields[0] if fields[0].startswith("<") else float(fields[0])
            if fields[1] == "msec" and isinstance(value, float):
                value *= 1e6
            counts.append(Count(value, fields[2], int(fields[-4]), float(fields[-3]), label))
    assert counts, f"perf stat printed no counts:\n{text}"
    return counts


def stat(machine, arguments, labelled=False, **options):
    return parse_stat(machine.run(f"{STAT} {arguments}", **options).stderr, labelled)


def values(counts):
    return [count.value for count in counts]


@dataclass(frozen=True)
class Sample:
    pid: int
    # None unless recorded with -a or --sample-cpu.
    cpu: int | None
    period: int
    event: str
    # The sampled function, then its callers.
    stack: tuple[str, ...]
    kernel_callers: int

    @property
    def function(self):
        return self.stack[0] if self.stack else "[unknown]"


SAMPLE_HEAD = re.compile(r" *(-?\d+) +(?:\[(\d+)\] +)?(\d+) +(\S+): *(?:[0-9a-f]+ (.*))?")


def read_samples(machine, data=DATA, with_cpu=False, **options):
    fields = f"pid,{'cpu,' if with_cpu else ''}period,event,ip,sym"
    text = machine.run(f"perf script -f -i {data} --no-inline -F {fields}", **options).stdout
    samples = []
    for record in re.split(r"\n(?!\t)", text):
        if record.strip():
            head, *frames = record.splitlines()
            pid, cpu, period, event, function = SAMPLE_HEAD.fullmatch(head).groups()
            names = [function] if function else [frame.split(None, 1)[1] for frame in frames]
            # On arm64 perf adds the link register, which may repeat the first caller.
            if names[1:2] == names[2:3]:
                del names[2:3]
            in_kernel = sum(int(frame.split()[0], 16) >> 63 for frame in frames[1:])
            samples.append(
                Sample(int(pid), cpu and int(cpu), int(period), event, tuple(names), in_kernel)
            )
    return samples


def record(machine, arguments, data=DATA, **options):
    machine.run(f"{RECORD} -o {data} {arguments}", **options)
    with_cpu = bool({"-a", "--sample-cpu"} & set(arguments.split()))
    return read_samples(machine, data, with_cpu, **options)


def percentages(samples):
    """By function, weighted as in `perf report`."""
    total = sum(sample.period for sample in samples)
    shares = Counter()
    for sample in samples:
        shares[sample.function] += 100 * sample.period / total
    return shares


def parse_report(text):
    """The percentage of each function in the output of `perf report` or `perf top`."""
    rows = re.findall(r"^ *([\d.]+)% .*\[[.k]\] (\S+)", text, re.MULTILINE)
    return Counter({function: float(share) for share, function in rows})


def assert_split_has_its_callers(samples):
    for function in ("hot", "cold"):
        stacks = Counter(sample.stack[:4] for sample in samples if sample.function == function)
        whole = stacks.pop((function, f"calls_{function}", "split", "main"), 0)
        # At its first and last instructions a function has no frame, which hides its caller.
        assert all(stack[1:3] == ("split", "main") for stack in stacks), stacks
        assert stacks.total() <= 2 < whole


def distinct_events(count, is_x86=False):
    """Events that open on the emulated PMU and cannot share a counter. The stalls read 0."""
    last = "branches" if is_x86 else "stalled-cycles-backend"
    names = ["instructions", "cycles", "stalled-cycles-frontend", last]
    events = [f"{name}:{levels}" for levels in ("u", "uk", "k") for name in names]
    assert count <= len(events)
    return events[:count]
