# SPDX-License-Identifier: GPL-2.0-or-later
"""The driver with bounce buffers, as in a confidential guest, and with packed rings on offer."""

import pytest
from transports import (
    ACCESS_PLATFORM,
    DRIVER,
    RING_PACKED,
    assert_counts,
    assert_every_queue_works,
    features,
)

from rig.hosts import start_host


@pytest.fixture(scope="module")
def host():
    with start_host("tcg") as host:
        yield host


@pytest.fixture(scope="module")
def guest(host):
    options = "packed=on,iommu_platform=on"
    return host.start_guest(agent=True, device_options=options, kernel_args=["swiotlb=force"])


def test_every_queue_works(host, guest, tmp_path):
    assert features(guest) & {RING_PACKED, ACCESS_PLATFORM} == {ACCESS_PLATFORM}
    assert_every_queue_works(host, guest, tmp_path)


def test_unbinding_ends_every_dma_mapping(guest):
    def bounce_slots():
        return int(guest.read("/sys/kernel/debug/swiotlb/io_tlb_used"))

    device = guest.run(f"basename {DRIVER}/virtio?").stdout.strip()
    assert bounce_slots() > 0
    guest.run(f"echo {device} >{DRIVER}/unbind")
    assert bounce_slots() == 0
    guest.run(f"echo {device} >{DRIVER}/bind")
    assert_counts(guest)
