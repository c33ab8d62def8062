# SPDX-License-Identifier: GPL-2.0-or-later
"""A libvirt daemon on the emulated host, and the domains that it runs."""

from contextlib import contextmanager
from signal import SIGKILL

from rig import images, libvirt
from rig.arch import NATIVE, X86_64
from rig.hosts import start_host
from rig.machine import Machine
from rig.options import DEFAULT_KERNEL
from rig.vm import ARCH_KERNEL_ARGUMENTS, KERNEL_ARGUMENTS, KERNEL_COMPLAINT

QEMU_USER = "libvirt-qemu"
SYSTEM_QEMU = f"/usr/bin/qemu-system-{NATIVE.gnu}"
PACKAGED_QEMU = f"/usr/lib/virtio-perf/bin/qemu-system-{NATIVE.gnu}"
DEBIAN_QEMU = f"{SYSTEM_QEMU}-debian"
POLICY = "/etc/virtio-perf/cache.conf"

# What the packages' scripts would have done. Our QEMU hides Debian's, which is on the first disk.
SETUP = f"""
    echo {QEMU_USER}:x:64055:64055::/var/lib/libvirt:/usr/sbin/nologin >>/etc/passwd
    printf '%s\\n' {QEMU_USER}:x:64055: virtio-perf:x:900:{QEMU_USER} >>/etc/group
    install -D -m 644 /usr/share/virtio-perf/policies/cache-studies.conf {POLICY}
    mount -r -t erofs -o X-mount.mkdir /dev/vda /mnt/debian
    cp /mnt/debian{SYSTEM_QEMU} {DEBIAN_QEMU}
"""
# Our QEMU is the system's, and AppArmor confines it.
PATCHED_SETUP = """
    cp -a --remove-destination {tree}/. /
    cp --remove-destination {firmware}/* /usr/share/qemu/
    mount -t securityfs none /sys/kernel/security
    apparmor_parser --add /etc/apparmor.d/usr.sbin.libvirtd
    echo 'security_driver = "apparmor"' >/etc/libvirt/qemu.conf
"""
# Our QEMU is beside Debian's.
STOCK_SETUP = f"""
    install -D {SYSTEM_QEMU} {PACKAGED_QEMU}
    mv {DEBIAN_QEMU} {SYSTEM_QEMU}
    install -D -m 644 -t /usr/lib/virtio-perf/share/qemu {{firmware}}/*
"""


def virsh(host, *words, **options):
    return host.run(["virsh", "--quiet", *words], **options)


@contextmanager
def running_libvirt(patched):
    firmware = images.firmware()
    if patched:
        setup = PATCHED_SETUP.format(tree=libvirt.installed(), firmware=firmware)
    else:
        setup = STOCK_SETUP.format(firmware=firmware)
    packages = libvirt.HOST_PACKAGES
    with start_host("emulated", arch=NATIVE.name, broker=False, packages=packages) as host:
        host.run(["bash", "-ec", SETUP + setup])
        host.start_broker("--group=virtio-perf")
        host.run("virtlogd --daemon && libvirtd --daemon")
        yield host
        assert not host.vm.take_kernel_complaints()


class Domain(Machine):
    """One of the rig's guests, run by libvirt."""

    def __init__(self, host, name):
        super().__init__(name, [*host.route, "in-guest", name], host.environment)
        self.host = host
        self.directory = f"{host.run_directory}/guests/{name}"
        self._hub = None
        host.run(["install", "-d", f"--owner={QEMU_USER}", self.directory])

    def xml(self, devices="", emulator=SYSTEM_QEMU, more="", pmu="<pmu state='off'/>"):
        files = images.for_guest(NATIVE, DEFAULT_KERNEL, [], with_module=True)
        features = "<acpi/><apic/>" if NATIVE == X86_64 else "<gic version='3'/>"
        disks = "".join(
            f"<disk type='file'><driver type='raw'/><source file='{file}'/>"
            f"<target dev='{target}'/><readonly/></disk>"
            for file, target in ((files.debian, "vda"), (files.product, "vdb"))
        )
        return f"""
            <domain type='kvm'>
              <name>{self.name}</name>
              <memory unit='MiB'>384</memory>
              <os>
                <type arch='{NATIVE.gnu}' machine='{libvirt.MACHINE}'>hvm</type>
                <kernel>{files.kernel}</kernel>
                <initrd>{files.initramfs}</initrd>
                <cmdline>{" ".join(KERNEL_ARGUMENTS + ARCH_KERNEL_ARGUMENTS[NATIVE])}</cmdline>
              </os>
              <features>{features}{pmu}</features>
              <cpu mode='host-passthrough'/>
              <devices>
                <emulator>{emulator}</emulator>
                {disks}
                <controller type='usb' model='none'/>
                <serial type='file'><source path='{self.directory}/console' append='on'/></serial>
                <channel type='unix'>
                  <source mode='bind' path='{self.directory}/link.sock'/>
                  <target type='virtio' name='rig'/>
                </channel>
                <memballoon model='none'/>
                {devices}
              </devices>
              {more}
            </domain>"""

    def virsh(self, command, *words, **options):
        return virsh(self.host, command, self.name, *words, **options)

    def file_with(self, xml):
        path = f"{self.directory}/input.xml"
        self.host.write(path, xml)
        return path

    def define(self, *parts, check=True, **more):
        return virsh(self.host, "define", self.file_with(self.xml(*parts, **more)), check=check)

    def definition(self):
        return self.virsh("dumpxml", "--inactive", "--security-info").stdout

    def boot(self):
        self.virsh("start")
        self.connect()
        self.run("modprobe virtio_perf")

    def connect(self):
        sockets = [f"{self.directory}/link.sock", f"{self.directory}/commands.sock"]
        self._hub = self.host.start(["rig-channel", "hub", *sockets])
        self.wait_until(lambda: "ready" in self._hub.stdout, "it to answer", 300)

    def disconnect(self):
        self._hub.signal(SIGKILL)
        self._hub.wait(check=False)

    def console(self):
        return self.host.run(["cat", f"{self.directory}/console"], check=False).stdout

    def diagnosis(self):
        log = self.host.run(["tail", f"/var/log/libvirt/qemu/{self.name}.log"], check=False).stdout
        return f"--- console of {self.name} ---\n{self.console()[-4000:]}\n--- QEMU ---\n{log}"

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        console = self.console()
        for command in ("destroy", "undefine"):
            self.virsh(command, check=False)
        assert not KERNEL_COMPLAINT.search(console), console
