/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Virtio performance monitoring device: PCI bindings */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "hw/qdev-properties.h"
#include "hw/virtio/virtio-pci.h"
#include "hw/virtio/virtio-perf.h"
#include "qapi/error.h"
#include "qemu/module.h"

#define TYPE_VIRTIO_PERF_PCI "virtio-perf-pci-base"
OBJECT_DECLARE_SIMPLE_TYPE(VirtIOPerfPCI, VIRTIO_PERF_PCI)

/* Otherwise that of port I/O notification, which the BPF filler cannot see. */
#define PAGES_BAR 2

struct VirtIOPerfPCI {
    VirtIOPCIProxy parent_obj;
    VirtIOPerf vdev;
    MemoryRegion pages;
    MemoryRegion pages_bar;
};

static void virtio_perf_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIOPerfPCI *dev = VIRTIO_PERF_PCI(proxy);
    uint64_t size;

    if (proxy->flags & VIRTIO_PCI_FLAG_MODERN_PIO_NOTIFY) {
        error_setg(errp, "virtio-perf cannot have modern-pio-notify=on");
        return;
    }
    if (proxy->nvectors == DEV_NVECTORS_UNSPECIFIED) {
        /* Configuration, the requestq, each eventq, and the agent's notices. */
        proxy->nvectors = 3 + current_machine->smp.max_cpus;
    }
    virtio_pci_force_virtio_1(proxy);
    if (!qdev_realize(DEVICE(&dev->vdev), BUS(&proxy->bus), errp)) {
        return;
    }

    size = VPERF_PAGES_SIZE(dev->vdev.max_vcpus);
    memory_region_init_ram_ptr(&dev->pages, OBJECT(dev), "virtio-perf", size,
                               vperf_device_pages(dev->vdev.core));
    memory_region_set_readonly(&dev->pages, true);
    /* As a subregion it would hold its own owner, and never be freed. */
    memory_region_init_alias(&dev->pages_bar, OBJECT(dev), "virtio-perf-bar",
                             &dev->pages, 0, pow2ceil(size));
    pci_register_bar(&proxy->pci_dev, PAGES_BAR,
                     PCI_BASE_ADDRESS_SPACE_MEMORY |
                     PCI_BASE_ADDRESS_MEM_PREFETCH |
                     PCI_BASE_ADDRESS_MEM_TYPE_64, &dev->pages_bar);
    virtio_pci_add_shm_cap(proxy, PAGES_BAR, 0, size, VIRTIO_PERF_SHM_PAGES);
}

static const Property virtio_perf_pci_properties[] = {
    DEFINE_PROP_BIT("ioeventfd", VirtIOPCIProxy, flags,
                    VIRTIO_PCI_FLAG_USE_IOEVENTFD_BIT, true),
    DEFINE_PROP_UINT32("vectors", VirtIOPCIProxy, nvectors,
                       DEV_NVECTORS_UNSPECIFIED),
};

static void virtio_perf_pci_class_init(ObjectClass *klass, void *data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    PCIDeviceClass *pci = PCI_DEVICE_CLASS(klass);

    VIRTIO_PCI_CLASS(klass)->realize = virtio_perf_pci_realize;
    dc->desc = "Performance counters for the guest, from the host's";
    set_bit(DEVICE_CATEGORY_MISC, dc->categories);
    device_class_set_props(dc, virtio_perf_pci_properties);
    pci->revision = VIRTIO_PCI_ABI_VERSION;
    pci->class_id = PCI_CLASS_OTHERS;
}

static void virtio_perf_pci_instance_init(Object *obj)
{
    VirtIOPerfPCI *dev = VIRTIO_PERF_PCI(obj);

    virtio_instance_init_common(obj, &dev->vdev, sizeof(dev->vdev),
                                TYPE_VIRTIO_PERF);
    /* Unplug would free its pages while old views of memory still map them. */
    object_ref(&dev->vdev);
}

static void virtio_perf_pci_instance_finalize(Object *obj)
{
    object_unref(&VIRTIO_PERF_PCI(obj)->vdev);
}

static const VirtioPCIDeviceTypeInfo virtio_perf_pci_info = {
    .base_name = TYPE_VIRTIO_PERF_PCI,
    .generic_name = "virtio-perf-pci",
    .instance_size = sizeof(VirtIOPerfPCI),
    .instance_init = virtio_perf_pci_instance_init,
    .instance_finalize = virtio_perf_pci_instance_finalize,
    .class_init = virtio_perf_pci_class_init,
};

static void virtio_perf_pci_register(void)
{
    virtio_pci_types_register(&virtio_perf_pci_info);
}

type_init(virtio_perf_pci_register)
