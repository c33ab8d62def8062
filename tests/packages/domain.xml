<!-- SPDX-License-Identifier: GPL-2.0-or-later -->
<domain type='kvm'>
  <name>web</name>
  <memory unit='MiB'>1024</memory>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>/var/lib/libvirt/boot/kernel</kernel>
    <initrd>/var/lib/libvirt/boot/initramfs</initrd>
    <cmdline>@KERNEL_ARGUMENTS@</cmdline>
  </os>
  <features>
    <acpi/>
  </features>
  <cpu mode='host-passthrough'/>
  <devices>
    <disk type='block'>
      <driver type='raw'/>
      <source dev='/dev/vdc'/>
      <target dev='vda' bus='virtio'/>
      <readonly/>
    </disk>
    <disk type='file'>
      <driver type='qcow2'/>
      <source file='/var/lib/libvirt/images/channel.qcow2'/>
      <target dev='vdb' bus='virtio'/>
    </disk>
    <serial type='file'>
      <source path='/var/log/libvirt/qemu/web-console.log'/>
    </serial>
    <channel type='unix'>
      <source mode='bind' path='/var/lib/libvirt/qemu/web-link.sock'/>
      <target type='virtio' name='link'/>
    </channel>
    <graphics type='vnc'>
      <listen type='socket'/>
    </graphics>
  </devices>
</domain>
