/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the host's CPU says about itself. */
#include <inttypes.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "host.h"

char *vperf_x86_model(const char *vendor, unsigned family, unsigned model)
{
    return g_strdup_printf("%s-%u-%X", vendor, family, model);
}

#ifdef __x86_64__

bool vperf_has_hypervisor(void)
{
    const unsigned hypervisor_bit = 1U << 31;
    unsigned eax, ebx, ecx, edx;

    __cpuid(1, eax, ebx, ecx, edx);
    return ecx & hypervisor_bit;
}

char *vperf_host_model(void)
{
    unsigned vendor[4] = { 0 };
    unsigned signature, family, model, ebx, ecx, edx;

    __cpuid(0, signature, vendor[0], vendor[2], vendor[1]);
    __cpuid(1, signature, ebx, ecx, edx);
    family = (signature >> 8) & 0xf;
    model = (signature >> 4) & 0xf;
    if (family == 0xf) {
        family += (signature >> 20) & 0xff;
    }
    if (family >= 6) {
        model |= ((signature >> 16) & 0xf) << 4;
    }
    return vperf_x86_model((const char *)vendor, family, model);
}

#else

#define MIDR_PATH "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"
#define MIDR_VARIANT_AND_REVISION UINT64_C(0x00f0000f)

bool vperf_has_hypervisor(void)
{
    return false;
}

char *vperf_host_model(void)
{
    uint64_t midr;

    if (!vperf_read_number(MIDR_PATH, &midr)) {
        return g_strdup("");
    }
    return g_strdup_printf("0x%016" PRIx64, midr & ~MIDR_VARIANT_AND_REVISION);
}

#endif
