# SPDX-License-Identifier: GPL-2.0-or-later
# What QEMU renamed between 10.0 and 11.1; scripts/graft-qemu applies it to our files.
s|"block/aio.h"|"qemu/aio.h"|
s|"exec/address-spaces.h"|"system/address-spaces.h"|
s|"hw/boards.h"|"hw/core/boards.h"|
s|"hw/qdev-properties|"hw/core/qdev-properties|
s|MIG_EVENT_PRECOPY_|MIG_EVENT_|
s|_class_init(ObjectClass \*klass, void \*data)|_class_init(ObjectClass *klass, const void *data)|
