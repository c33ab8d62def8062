# SPDX-License-Identifier: GPL-2.0-or-later
"""A libvirt host that has nothing but Debian and the packages. The tests follow one another.

It is the emulated AMD machine, with KVM's modules as Debian loads them.
"""

import json
import re
from pathlib import Path

import booting
import pytest
from booting import SLOW, count, state
from reader import HOME, LIBVIRT_GUIDE, OPERATOR_GUIDE, follow, type_in

from rig import qemu, vm
from rig.arch import X86_64
from rig.machine import Machine
from rig.steps import RigError, copy

pytestmark = pytest.mark.skipif(not X86_64.is_native, reason="the domain is a PC")

POLICY = "/etc/virtio-perf/web.conf"
INSTALL = f"dpkg --install {HOME}/out/virtio-perf_*.deb"


@pytest.fixture(scope="module")
def host(this_machine, host_root, guest_images, tmp_path_factory):
    libvirt = host_root.path / "var/lib/libvirt"
    copy(guest_images.kernel, libvirt / "boot/kernel")
    copy(guest_images.initramfs, libvirt / "boot/initramfs")
    copy(guest_images.product, libvirt / "images/raw")
    host_root.run("cd /var/lib/libvirt/images && qemu-img convert -O qcow2 raw channel.qcow2")

    images = booting.make_images(host_root, tmp_path_factory.mktemp("host"), with_modules=True)
    guest_disk = ["-blockdev", f"file,node-name=guest,filename={guest_images.debian},read-only=on"]
    guest_disk += ["-device", "virtio-blk-pci,drive=guest"]
    emulator = qemu.emulator(X86_64)
    yield from booting.boot(this_machine, "host", emulator, images, guest_disk, with_pmu=True)


@pytest.fixture(scope="module")
def guest(host):
    """Without systemd, which takes minutes to start this deep down."""
    arguments = " ".join([*vm.KERNEL_ARGUMENTS, *vm.ARCH_KERNEL_ARGUMENTS[X86_64]])
    domain = Path(__file__).with_name("domain.xml").read_text()
    host.write("/tmp/web.xml", domain.replace("@KERNEL_ARGUMENTS@", arguments))
    host.run("virsh define /tmp/web.xml", timeout=SLOW)
    assert POLICY in follow(host, LIBVIRT_GUIDE, "Give a domain the device")

    host.run("mkdir -p /run/guests/web")
    sockets = ["/var/lib/libvirt/qemu/web-link.sock", "/run/guests/web/commands.sock"]
    with host.start(["rig-channel", "hub", *sockets]) as hub:
        try:
            hub.wait_for_output("ready", SLOW)
        except RigError as error:
            error.add_note(host.run("tail -n 40 /var/log/libvirt/qemu/*.log").stdout)
            raise
        machine = Machine("web", [*host.route, "in-guest", "web"], host.environment)
        machine.run("modprobe virtio_perf", timeout=SLOW)
        yield machine


def _device(host):
    [entry] = json.loads(host.run("virtio-perf list --json web").stdout)
    assert entry["user"] == "libvirt-qemu"
    return entry["device"]


def _wait_for_broker(host, user):
    """Emulated and under load, it takes longer to start than a client waits."""
    doctor = f"runuser -u {user} virtio-perf doctor vcpu_clock"
    host.wait_until(
        lambda: "filler: runs in the kernel" in host.run(doctor, check=False).stdout, "the broker"
    )


def _wait_for_fast_path(host, guest):
    with guest.start(f"perf stat -e vcpu_clock sleep {SLOW}"):
        host.wait_until(lambda: _device(host)["filler"] == "kernel", "the kernel's filler")


def test_broker_waits_for_its_first_use(host):
    assert state(host, "virtio-perf-broker.socket") == "active"
    assert state(host, "virtio-perf-broker.service") == "inactive"
    _wait_for_broker(host, "root")
    assert state(host, "virtio-perf-broker.service") == "active"


def test_doctor_misses_nothing(host):
    output = follow(host, OPERATOR_GUIDE, "Check the host")
    assert "filler: runs in the kernel" in output
    assert "cycles: opens for a guest" in output


def test_a_user_gives_a_vm_the_device_without_libvirt(host):
    [script] = OPERATOR_GUIDE.commands("Give a VM the device")
    type_in(host, "qemu-img create -f qcow2 web.qcow2 1G")
    # The tests' guests have no network.
    output = type_in(host, script.replace("-daemonize", "-daemonize -nic none"))
    pid = re.search(rf"^reader +(\d+) +web +absent .*{POLICY}", output, re.MULTILINE)[1]
    [entry] = json.loads(host.run("virtio-perf list --json web").stdout)
    assert entry["device"]["native-pmu"] == "off"
    host.run(f"kill {pid} && tail --pid={pid} -f /dev/null")


def test_guest_of_stock_libvirt_counts_through_the_device(host, guest):
    before = _device(host)["totals"]
    assert count(guest, "cycles") > 0
    assert count(guest, "rc1") is None
    after = _device(host)["totals"]
    assert after["denials"] > before["denials"]
    assert after["requests"] - before["requests"] > after["denials"] - before["denials"]


def test_confined_qemu_takes_the_fast_path(host, guest):
    _wait_for_fast_path(host, guest)
    label = host.run("cat /proc/$(cat /run/libvirt/qemu/web.pid)/attr/current").stdout
    assert label.startswith("libvirt-")
    assert "(enforce)" in label
    assert "libvirtd (enforce)" in host.run("cat /sys/kernel/security/apparmor/profiles").stdout


def test_confined_qemu_turns_away_its_own_user(host, guest):
    """All of libvirt's QEMUs are that user."""
    result = host.run("runuser -u libvirt-qemu virtio-perf list web", check=False)
    assert result.status == 1
    assert "ready" not in result.stdout
    assert _device(host)["driver"] == "ready"


def test_allowing_more(host, guest):
    assert count(guest, "vcpu_switches") is None
    assert "is allowed" in follow(host, OPERATOR_GUIDE, "Allow more")
    guest.wait_until(lambda: bool(count(guest, "vcpu_switches")), "vcpu_switches")


def test_watching_profiling_and_tracing(host, guest):
    agent = "virtio-perf-agent --config=/usr/share/virtio-perf/agent/allow-all.conf"
    with guest.start(agent) as serving, guest.start("while :; do sleep 0.01; done"):
        waiting = f"grep -q poll /proc/{serving.pid}/wchan"
        guest.wait_until(lambda: guest.run(waiting, check=False).status == 0, "the agent")
        table = follow(host, OPERATOR_GUIDE, "Find who delays whom")
        profile = follow(host, OPERATOR_GUIDE, "Profile guests and the hypervisor")
        trace = follow(host, OPERATOR_GUIDE, "Trace guests and the host")
    assert re.search(r"^ *\d+ +web +\d+\.\d", table, re.MULTILINE)
    assert re.search(r"web +host-kernel", profile)
    assert "kvm_cpu_exec" in host.read(f"{HOME}/flame-graph.html").decode(), "QEMU's symbols"
    assert re.search(r"trace-web\.dat.* sched_switch:", trace)
    assert " kvm_exit:" in trace


def test_exporter_serves_once_it_is_enabled(host, guest):
    assert state(host, "virtio-perf-export") == "inactive"
    follow(host, OPERATOR_GUIDE, "Feed Prometheus")
    scrape = r"exec 3<>/dev/tcp/127.0.0.1/9473; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    metric = 'virtio_perf_exits_total{guest="web"'
    host.wait_until(lambda: metric in host.run(scrape, check=False).stdout, "the guest's metrics")


def test_reloaded_policy_and_ceiling_grant_an_event(host, guest):
    assert count(guest, "vm_exits") is None
    for file in (POLICY, "/etc/virtio-perf/broker.conf"):
        host.run(["cp", "/usr/share/virtio-perf/policies/developer.conf", file])
    host.run("systemctl reload virtio-perf-broker && virtio-perf policy reload web")
    guest.wait_until(lambda: bool(count(guest, "vm_exits")), "vm_exits")


def test_guest_keeps_the_fast_path_over_an_upgrade(host, guest):
    main_pid = "systemctl show --value --property=MainPID virtio-perf-broker"
    before = host.run(main_pid).stdout
    host.run(INSTALL, timeout=SLOW)
    _wait_for_fast_path(host, guest)
    assert host.run(main_pid).stdout not in (before, "0\n")


def test_apparmor_denied_nothing(host, guest):
    log = host.run("journalctl --output=cat _TRANSPORT=kernel _TRANSPORT=audit").stdout
    assert 'apparmor="STATUS"' in log
    denials = [line for line in log.splitlines() if 'apparmor="DENIED"' in line]
    # Any QEMU looks up the limits of a block device.
    assert [line for line in denials if "/block/vdc/" not in line] == []


def test_purge_and_install_need_no_reboot(host, guest):
    host.run("virsh destroy web && rm /etc/virtio-perf/*.conf")
    follow(host, LIBVIRT_GUIDE, "Take it back")
    assert not re.search("virtio-perf|<pmu", host.run("virsh dumpxml web").stdout)
    host.run("dpkg --purge virtio-perf-qemu virtio-perf", timeout=SLOW)
    assert host.run("pgrep -f 'virtio-perf(-[b]roker| [e]xport)'", check=False).stdout == ""
    assert host.run("find /run /etc -name '*virtio-perf*'").stdout == ""

    host.run(INSTALL, timeout=SLOW)
    _wait_for_broker(host, "libvirt-qemu")
