# SPDX-License-Identifier: GPL-2.0-or-later
"""What must hold for a domain with the device, however it got it."""

import json

from libvirt_host import POLICY, QEMU_USER

from tests.system.perf_tool import NOT_SUPPORTED, STAT, WORKLOAD, stat

CLOCK = "virtio_perf/vcpu_clock/"


def listing(domain):
    [guest] = json.loads(domain.host.run(["virtio-perf", "list", "--json", domain.name]).stdout)
    return guest


def assert_counts(domain):
    vcpu, task = stat(domain, f"-e {CLOCK},task-clock {WORKLOAD} loop 1e8")
    assert 0 < vcpu.value < 1.05 * task.value

    requests = listing(domain)["device"]["totals"]["requests"]
    assert 1e8 < stat(domain, f"-e cycles:u {WORKLOAD} loop 1e8")[0].value < 1.01e8
    assert listing(domain)["device"]["totals"]["requests"] > requests


def assert_is_denied(domain, event):
    perf = domain.run(f"{STAT} -e virtio_perf/{event}/ true", check=False)
    assert perf.status or NOT_SUPPORTED in perf.stderr
    refusal = listing(domain)["device"]["last-refusal"]
    assert event in refusal and POLICY in refusal


def assert_unprivileged_qemu_uses_the_broker(domain):
    with domain.start(f"{STAT} -I 200 -a -e {CLOCK}") as perf:
        perf.wait_for_output("vcpu_clock")
        guest = listing(domain)
    assert (guest["name"], guest["user"]) == (domain.name, QEMU_USER)
    assert guest["device"]["policy"] == POLICY
    assert guest["device"]["filler"] == "kernel"


def assert_policy_is_enforced_and_reloads(domain):
    assert_is_denied(domain, "vcpu_faults")
    stat(domain, "-e virtio_perf/vcpu_switches/ true")

    reload = f"virtio-perf policy reload {domain.name}"
    # As editors do, this replaces the file.
    domain.host.run(f"sed -i.old 's/ vcpu_switches;//' {POLICY} && {reload}")
    try:
        assert_is_denied(domain, "vcpu_switches")
    finally:
        domain.host.run(f"mv {POLICY}.old {POLICY} && {reload}")
