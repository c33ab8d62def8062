/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Vendors' event names, through libpfm. It is loaded on demand: relocating its
 * tables takes 1.5 MiB in each process, and few policies name such an event.
 */
#include <dlfcn.h>
#include <perfmon/pfmlib_perf_event.h>

#include "../config/config.h"
#include "event.h"

#define LIBPFM "libpfm.so.4"

static struct {
    typeof(pfm_initialize) *initialize;
    typeof(pfm_get_os_event_encoding) *get_os_event_encoding;
    typeof(pfm_get_event_info) *get_event_info;
    typeof(pfm_get_pmu_info) *get_pmu_info;
    typeof(pfm_strerror) *strerror;
} pfm;

/* libpfm has global state and no locks. */
G_LOCK_DEFINE_STATIC(libpfm);

#define FIND(library, name) (pfm.name = dlsym(library, "pfm_" #name))

bool vperf_raw_load_names(GError **error)
{
    void *library;
    bool loaded;

    G_LOCK(libpfm);
    loaded = pfm.initialize;
    if (!loaded) {
        library = dlopen(LIBPFM, RTLD_NOW);
        loaded = library && FIND(library, get_os_event_encoding) &&
                 FIND(library, get_event_info) && FIND(library, get_pmu_info) &&
                 FIND(library, strerror) && FIND(library, initialize);
    }
    G_UNLOCK(libpfm);
    return loaded ||
           vperf_config_fail(error, 0, "a vendor's event name needs libpfm4 "
                             "(%s); install it, or give the event's code",
                             dlerror());
}

static bool is_core_event(int index)
{
    pfm_event_info_t event = { .size = sizeof(event) };
    pfm_pmu_info_t pmu = { .size = sizeof(pmu) };

    return pfm.get_event_info(index, PFM_OS_NONE, &event) == PFM_SUCCESS &&
           pfm.get_pmu_info(event.pmu, &pmu) == PFM_SUCCESS &&
           pmu.type == PFM_PMU_TYPE_CORE;
}

static bool encode(const char *name, uint64_t *config, GError **error)
{
    struct perf_event_attr attr = { .size = sizeof(attr) };
    pfm_perf_encode_arg_t argument = {
        .attr = &attr,
        .size = sizeof(argument),
    };
    int result = pfm.initialize();

    if (result == PFM_SUCCESS) {
        result = pfm.get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3,
                                           PFM_OS_PERF_EVENT, &argument);
    }
    if (result != PFM_SUCCESS) {
        return vperf_config_fail(error, 0, "\"%s\" is no event that libpfm "
                                 "knows on this CPU (%s); check the name, or "
                                 "give its code", name, pfm.strerror(result));
    }
    if (!is_core_event(argument.idx)) {
        return vperf_config_fail(error, 0, "\"%s\" is not a raw event of the "
                                 "CPU core, and a guest can have no other",
                                 name);
    }
    if (attr.config1) {
        return vperf_config_fail(error, 0, "\"%s\" needs a second register, as "
                                 "off-core events do, and a guest can set none",
                                 name);
    }
    if (attr.exclude_user || attr.exclude_kernel) {
        return vperf_config_fail(error, 0, "\"%s\" names a privilege level, "
                                 "which is the guest's choice; leave it out",
                                 name);
    }
    *config = attr.config;
    return true;
}

bool vperf_raw_from_vendor_name(const char *name, uint64_t *config,
                                GError **error)
{
    bool found;

    if (!vperf_raw_load_names(error)) {
        return false;
    }
    G_LOCK(libpfm);
    found = encode(name, config, error);
    G_UNLOCK(libpfm);
    return found;
}
