/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The part of "virtio-perf libvirt" that links libvirt. It is loaded on demand,
 * so that the other commands run where there is no libvirt.
 */
#ifndef VPERF_LIBVIRT_PLUGIN_H
#define VPERF_LIBVIRT_PLUGIN_H

#include <glib.h>

#define LIBVIRT_PLUGIN_FILE "virtio-perf-libvirt.so"
#define LIBVIRT_PLUGIN_SYMBOL "libvirt_edit_domain"

typedef struct LibvirtEdit {
    const char *uri;        /* NULL for libvirt's default */
    const char *domain;     /* name or UUID */
    const char *emulator;   /* NULL for the packaged one */
    const char *policy;     /* NULL for the built-in one */
    bool enable;
    bool keep_pmu;
    bool dry_run;
} LibvirtEdit;

typedef struct LibvirtResult {
    char *xml;              /* the new definition; the caller frees it */
    bool changed;
    bool running;
    bool saved;             /* by "virsh managedsave" */
} LibvirtResult;

typedef bool LibvirtEditDomain(const LibvirtEdit *edit, LibvirtResult *result,
                               GError **error);

LibvirtEditDomain libvirt_edit_domain;

#endif
