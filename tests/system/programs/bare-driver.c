/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <linux/pci_regs.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bare-driver.h"

#define PCI_IDS (0x1af4 | (0x1040 + VIRTIO_ID_PERF) << 16)
#define PAGEMAP_FRAME ((1ULL << 55) - 1)
/* Small enough for each part of a ring to fit in one page. */
#define MAX_QUEUE_SIZE 256

/* Each access to these is volatile: it goes to the device. */
typedef volatile struct virtio_pci_common_cfg CommonRegisters;
typedef volatile uint16_t Register16;   /* likewise */
typedef volatile uint32_t Register32;   /* likewise */
typedef volatile uint64_t Register64;   /* likewise */

/* Its size divides a page's, so it is physically contiguous. */
typedef struct __attribute__((aligned(512))) Slot {
    struct virtio_perf_request request;
    union {
        struct virtio_perf_response response;
        struct virtio_perf_sample sample;
    };
} Slot;

/* Slots are used in turn, and the device answers in order. */
typedef struct Queue {
    unsigned index;
    unsigned size;
    unsigned chain;     /* descriptors for each slot */
    struct vring_avail *avail;
    struct vring_used *used;
    Slot *slots;
    uint16_t collected;
    Register16 *notify;
} Queue;

static int device;      /* its directory in sysfs */
static CommonRegisters *common;
static Register32 *config;
static Register64 *pages;
static size_t pages_size;
static char *notify_area;
static uint32_t notify_stride;
static Queue requestq, doorbell, eventq, cpuq;
static BareTap *tap;

static void show(char kind, const void *data, size_t size)
{
    if (tap) {
        tap(kind, data, size);
    }
}

static int open_at(int directory, const char *name, int flags)
{
    int fd = openat(directory, name, flags | O_CLOEXEC);

    if (fd < 0) {
        err(EXIT_FAILURE, "%s", name);
    }
    return fd;
}

static void write_at(const char *name, const void *data, size_t size,
                     off_t offset)
{
    int fd = open_at(device, name, O_WRONLY);

    if (pwrite(fd, data, size, offset) != size) {
        err(EXIT_FAILURE, "writing %s", name);
    }
    close(fd);
}

static void take_device(uint32_t space[PCI_CFG_SPACE_SIZE / 4])
{
    uint16_t command = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER |
                       PCI_COMMAND_INTX_DISABLE;
    glob_t found = { 0 };

    glob("/sys/bus/pci/devices/" "*" "/config", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int fd = open_at(AT_FDCWD, found.gl_pathv[i], O_RDONLY);
        char *directory = dirname(found.gl_pathv[i]);
        bool ours = read(fd, space, PCI_CFG_SPACE_SIZE) == PCI_CFG_SPACE_SIZE &&
                    space[0] == PCI_IDS;

        close(fd);
        if (ours) {
            const char *address = basename(directory);

            device = open_at(AT_FDCWD, directory, O_DIRECTORY);
            if (!faccessat(device, "driver", F_OK, 0)) {
                write_at("driver/unbind", address, strlen(address), 0);
            }
            write_at("config", &command, sizeof(command), PCI_COMMAND);
            globfree(&found);
            return;
        }
    }
    errx(EXIT_FAILURE, "this VM has no virtio-perf device");
}

static void *map_structure(const struct virtio_pci_cap *cap)
{
    char name[16];
    char *bar;
    int fd;

    snprintf(name, sizeof(name), "resource%u", cap->bar);
    fd = open_at(device, name, O_RDWR);
    bar = mmap(NULL, cap->offset + cap->length, PROT_READ | PROT_WRITE,
               MAP_SHARED, fd, 0);
    if (bar == MAP_FAILED) {
        err(EXIT_FAILURE, "mapping %s", name);
    }
    close(fd);
    return bar + cap->offset;
}

static void map_device(void)
{
    uint32_t space[PCI_CFG_SPACE_SIZE / 4];
    const uint8_t *bytes = (const uint8_t *)space;

    take_device(space);
    for (uint8_t at = bytes[PCI_CAPABILITY_LIST]; at;
         at = bytes[at + PCI_CAP_LIST_NEXT]) {
        const struct virtio_pci_notify_cap *full = (const void *)&bytes[at];
        const struct virtio_pci_cap *cap = &full->cap;

        switch (cap->cap_vndr == PCI_CAP_ID_VNDR ? cap->cfg_type : 0) {
        case VIRTIO_PCI_CAP_COMMON_CFG:
            common = map_structure(cap);
            break;
        case VIRTIO_PCI_CAP_NOTIFY_CFG:
            notify_area = map_structure(cap);
            notify_stride = full->notify_off_multiplier;
            break;
        case VIRTIO_PCI_CAP_DEVICE_CFG:
            config = map_structure(cap);
            break;
        case VIRTIO_PCI_CAP_SHARED_MEMORY_CFG:
            pages = map_structure(cap);
            pages_size = cap->length;
            break;
        }
    }
    if (!common || !notify_area || !config || !pages) {
        errx(EXIT_FAILURE, "the device lacks a PCI capability");
    }
}

static void *allocate(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED || mlock(memory, size)) {
        err(EXIT_FAILURE, "allocating memory for the device");
    }
    return memory;
}

static uint64_t physical(const void *pointer)
{
    uintptr_t address = (uintptr_t)pointer, page_size = getpagesize();
    int fd = open_at(AT_FDCWD, "/proc/self/pagemap", O_RDONLY);
    uint64_t entry;

    if (pread(fd, &entry, sizeof(entry), address / page_size * sizeof(entry)) !=
        sizeof(entry) || !(entry & PAGEMAP_FRAME)) {
        errx(EXIT_FAILURE, "cannot find a physical address; run as root");
    }
    close(fd);
    return (entry & PAGEMAP_FRAME) * page_size + address % page_size;
}

static void set_address(Register32 *halves, const void *pointer)
{
    uint64_t address = physical(pointer);

    halves[0] = address;
    halves[1] = address >> 32;
}

static void set_up_queue(Queue *queue, unsigned index, bool has_requests,
                         uint32_t answer_size)
{
    struct vring_desc *descriptor = allocate(getpagesize());

    common->queue_select = index;
    if (common->queue_size > MAX_QUEUE_SIZE) {
        common->queue_size = MAX_QUEUE_SIZE;
    }
    *queue = (Queue) {
        .index = index,
        .size = common->queue_size,
        .chain = 1 + has_requests,
        .avail = allocate(getpagesize()),
        .used = allocate(getpagesize()),
        .slots = allocate(common->queue_size * sizeof(Slot)),
        .notify = (void *)(notify_area +
                           common->queue_notify_off * notify_stride),
    };
    queue->avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
    set_address(&common->queue_desc_lo, descriptor);
    set_address(&common->queue_avail_lo, queue->avail);
    set_address(&common->queue_used_lo, queue->used);

    for (unsigned i = 0; i < queue->size / queue->chain; i++) {
        if (has_requests) {
            *descriptor++ = (struct vring_desc) {
                physical(&queue->slots[i].request),
                sizeof(queue->slots[i].request), VRING_DESC_F_NEXT, 2 * i + 1
            };
        }
        *descriptor++ = (struct vring_desc) {
            physical(&queue->slots[i].response), answer_size, VRING_DESC_F_WRITE
        };
    }
    common->queue_enable = 1;
}

static void notify(const Queue *queue)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    *queue->notify = queue->index;
}

/* An eventq takes no request, and needs no notification. */
static bool offer(Queue *queue, const struct virtio_perf_request *request)
{
    unsigned capacity = queue->size / queue->chain;
    uint16_t next = queue->avail->idx;

    if (!capacity || (uint16_t)(next - queue->collected) == capacity) {
        return false;
    }
    if (request) {
        queue->slots[next % capacity].request = *request;
    }
    queue->avail->ring[next % queue->size] = next % capacity * queue->chain;
    __atomic_store_n(&queue->avail->idx, next + 1, __ATOMIC_RELEASE);
    if (request) {
        notify(queue);
    }
    return true;
}

static bool collect(Queue *queue, char kind, void *answer, size_t size)
{
    unsigned head;

    if (__atomic_load_n(&queue->used->idx, __ATOMIC_ACQUIRE) ==
        queue->collected) {
        return false;
    }
    head = queue->used->ring[queue->collected++ % queue->size].id;
    memcpy(answer, &queue->slots[head / queue->chain].response, size);
    show(kind, answer, size);
    return true;
}

bool bare_submit(const struct virtio_perf_request *request)
{
    return offer(&requestq, request);
}

bool bare_collect(struct virtio_perf_response *response)
{
    return collect(&requestq, BARE_RESPONSE, response, sizeof(*response));
}

struct virtio_perf_response bare_request(struct virtio_perf_request request)
{
    struct virtio_perf_response response;

    bare_submit(&request);
    while (!bare_collect(&response)) {
        usleep(100);
    }
    return response;
}

uint32_t bare_cpu_request(struct virtio_perf_request request)
{
    uint32_t status;

    offer(&cpuq, &request);
    if (!collect(&cpuq, BARE_STATUS, &status, sizeof(status))) {
        errx(EXIT_FAILURE, "the cpuq did not answer at once");
    }
    return status;
}

void bare_ring_doorbell(void)
{
    notify(&doorbell);
}

bool bare_take_sample(struct virtio_perf_sample *sample)
{
    return collect(&eventq, BARE_SAMPLE, sample, sizeof(*sample)) &&
           offer(&eventq, NULL);
}

struct virtio_perf_config bare_read_config(void)
{
    uint32_t words[] = { config[0], config[1] };
    struct virtio_perf_config copy;

    memcpy(&copy, words, sizeof(copy));
    show(BARE_CONFIG, &copy, sizeof(copy));
    return copy;
}

void bare_read_pages(void)
{
    uint64_t *copy = malloc(pages_size);

    for (size_t i = 0; i < pages_size / sizeof(*copy); i++) {
        copy[i] = pages[i];
    }
    show(BARE_PAGES, copy, pages_size);
    free(copy);
}

void bare_reset(void)
{
    common->device_status = 0;
}

void bare_start(BareTap *new_tap)
{
    struct virtio_perf_request attach = { .op = VIRTIO_PERF_OP_ATTACH };

    tap = new_tap;
    map_device();
    bare_reset();
    common->device_status = VIRTIO_CONFIG_S_ACKNOWLEDGE |
                            VIRTIO_CONFIG_S_DRIVER;
    common->guest_feature_select = VIRTIO_F_VERSION_1 / 32;
    common->guest_feature = 1 << VIRTIO_F_VERSION_1 % 32;
    common->device_status |= VIRTIO_CONFIG_S_FEATURES_OK;

    set_up_queue(&requestq, VIRTIO_PERF_VQ_REQUEST, true,
                 sizeof(struct virtio_perf_response));
    set_up_queue(&doorbell, VIRTIO_PERF_VQ_DOORBELL, false, 0);
    set_up_queue(&eventq, VIRTIO_PERF_VQ_EVENT(0), false,
                 sizeof(struct virtio_perf_sample));
    set_up_queue(&cpuq, VIRTIO_PERF_VQ_CPU(0), true, sizeof(uint32_t));
    common->device_status |= VIRTIO_CONFIG_S_DRIVER_OK;

    while (offer(&eventq, NULL)) {
        continue;
    }
    if (bare_request(attach).status != VIRTIO_PERF_S_OK) {
        errx(EXIT_FAILURE, "the device refuses to attach vCPU 0");
    }
}
