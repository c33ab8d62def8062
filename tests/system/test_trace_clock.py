# SPDX-License-Identifier: GPL-2.0-or-later
"""Host and guest on one clock."""

import re

from trace_tool import instances, report, summary, trace

TRIPS = 10000
MMIO_READ = 1


def test_no_effect_comes_before_its_cause(emulated_host, tmp_path, cleanup):
    """Each pread() in the guest reads a register, which the host's KVM sees."""
    guest = cleanup(emulated_host.start_guest(agent=True, memory_mib=256))
    options = ["-e", "syscalls:sys_enter_pread64", "-f", "count == 4"]
    options += ["-e", "syscalls:sys_exit_pread64", "-f", "ret == 4"]
    options += ["--host-event", "kvm:kvm_mmio", "-f", f"type == {MMIO_READ} && gpa == 0x4010000000"]
    trips = ["virtio-perf-workload", "trips", str(TRIPS)]
    result = emulated_host.run(trace(guest, *options, "-o", "/tmp/trips", command=trips))
    assert instances(emulated_host) == []

    paths = [tmp_path / "trips.dat", tmp_path / f"trips-{guest.name}.dat"]
    for path in paths:
        emulated_host.copy_out(f"/tmp/{path.name}", path)
    merged = re.findall(r"(\d+)\.(\d{9}): (\w+):", report(*paths))
    asked, seen, answered = (
        [int(seconds + fraction) for seconds, fraction, event in merged if event == name]
        for name in ("sys_enter_pread64", "kvm_mmio", "sys_exit_pread64")
    )
    assert len(asked) == len(seen) == len(answered) == TRIPS

    bound = summary(result.stderr, guest.name).bound_ns
    outward = min(effect - cause for cause, effect in zip(asked, seen, strict=True))
    back = min(effect - cause for cause, effect in zip(seen, answered, strict=True))
    print(f"bound {bound} ns; the shortest delays are {outward} ns out and {back} ns back")
    assert 0 < bound < 10000
    assert min(outward, back) >= -bound
    assert f"{bound // 1000}.{bound % 1000:03} us" in report(paths[1], options=["--stat"])
