/* SPDX-License-Identifier: GPL-2.0-or-later */
/* CPU models, and what the bits of a raw event mean on each. */
#include <string.h>

#include "event.h"

#define MIDR_VARIANT_AND_REVISION 0x00f0000fU
#define MIDR_ARCHITECTURE 0x000f0000U

#define X86_MODES (UINT64_C(3) << 16)
#define X86_PIN_INTERRUPT_ENABLE (UINT64_C(0xb) << 19)
#define X86_ANY_THREAD (UINT64_C(1) << 21)
#define X86_SETTABLE \
    (VPERF_RAW_CODE | VPERF_RAW_EDGE | VPERF_RAW_INV | VPERF_RAW_CMASK)

#define INTEL_OFFCORE_RESPONSE_0 0xb7
#define INTEL_OFFCORE_RESPONSE_1 0xbb
/* The same two since Golden Cove, with their unit mask. */
#define INTEL_OCR_0 0x012a
#define INTEL_OCR_1 0x012b
/* Linux takes this code for a claim on the branch records. */
#define INTEL_VIRTUAL_LBR 0x1b00

#define AMD_GUEST_HOST_ONLY (UINT64_C(3) << 40)
#define AMD_MERGE_EVENT (VPERF_RAW_AMD_EVENT_HIGH | 0xff)
#define AMD_FIRST_NORTHBRIDGE_EVENT 0xe0
#define AMD_FIRST_ZEN_FAMILY 0x17

#define ARM64_CHAIN 0x1e

static const char *const x86_vendors[] = {
    [VPERF_VENDOR_INTEL] = "GenuineIntel",
    [VPERF_VENDOR_AMD] = "AuthenticAMD",
    [VPERF_VENDOR_HYGON] = "HygonGenuine",
};

static bool parse_number(const char *text, unsigned base, uint32_t max,
                         uint32_t *number)
{
    guint64 value;

    if (!g_ascii_string_to_unsigned(text, base, 0, max, &value, NULL)) {
        return false;
    }
    *number = value;
    return true;
}

static bool x86_from_name(const char *name, VPerfModel *model)
{
    g_autofree char *brand = g_strdup(name);
    char *family = strchr(brand, '-');
    char *number = family ? strchr(family + 1, '-') : NULL;

    if (!number) {
        return false;
    }
    *family++ = '\0';
    *number++ = '\0';
    for (unsigned vendor = 0; vendor < G_N_ELEMENTS(x86_vendors); vendor++) {
        if (!g_ascii_strcasecmp(brand, x86_vendors[vendor])) {
            model->vendor = vendor;
            return parse_number(family, 10, 0xf + 0xff, &model->family) &&
                   parse_number(number, 16, 0xff, &model->number);
        }
    }
    return false;
}

bool vperf_model_from_name(const char *name, VPerfModel *model)
{
    if (!name) {
        return false;
    }
    if (g_ascii_strncasecmp(name, "0x", 2)) {
        return x86_from_name(name, model);
    }
    *model = (VPerfModel) { .vendor = VPERF_VENDOR_ARM64 };
    return parse_number(name + 2, 16, G_MAXUINT32, &model->number) &&
           (model->number & MIDR_ARCHITECTURE) == MIDR_ARCHITECTURE &&
           !(model->number & MIDR_VARIANT_AND_REVISION);
}

char *vperf_model_name(const VPerfModel *model)
{
    if (model->vendor == VPERF_VENDOR_ARM64) {
        return g_strdup_printf("0x%016x", model->number);
    }
    return g_strdup_printf("%s-%u-%X", x86_vendors[model->vendor],
                           model->family, model->number);
}

bool vperf_model_equal(const VPerfModel *a, const VPerfModel *b)
{
    return a->vendor == b->vendor && a->family == b->family &&
           a->number == b->number;
}

/* Models of family 6 for which perf has one table. Each row ends with 0. */
static const uint8_t intel_tables[][7] = {
    { 0x3c, 0x45, 0x46 },                       /* Haswell */
    { 0x3d, 0x47 },                             /* Broadwell */
    { 0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6 },     /* Skylake */
    { 0x5c, 0x5f },                             /* Goldmont */
    { 0x6a, 0x6c },                             /* Ice Lake server */
    { 0x7d, 0x7e },                             /* Ice Lake */
    { 0x8c, 0x8d },                             /* Tiger Lake */
    { 0x97, 0x9a, 0xb7, 0xba, 0xbf },           /* Alder Lake */
    { 0xaa, 0xac },                             /* Meteor Lake */
    { 0xad, 0xae },                             /* Granite Rapids */
};

uint32_t vperf_first_with_same_table(const VPerfModel *model)
{
    uint32_t series = model->number >> 4;

    if (model->vendor == VPERF_VENDOR_INTEL && model->family == 6) {
        for (unsigned row = 0; row < G_N_ELEMENTS(intel_tables); row++) {
            for (const uint8_t *number = intel_tables[row]; *number; number++) {
                if (*number == model->number) {
                    return intel_tables[row][0];
                }
            }
        }
    }
    if (model->vendor == VPERF_VENDOR_AMD && model->family == 23) {
        /* Zen, or Zen 2 */
        return series < 3 ? 0 : 0x30;
    }
    if (model->vendor == VPERF_VENDOR_AMD && model->family == 25) {
        /* Zen 3, or Zen 4 */
        return series == 0 || series == 2 || series == 4 || series == 5 ?
               0 : 0x10;
    }
    return model->number;
}

bool vperf_models_share_codes(const VPerfModel *a, const VPerfModel *b)
{
    return a->vendor == b->vendor && a->family == b->family &&
           vperf_first_with_same_table(a) == vperf_first_with_same_table(b);
}

static const char *x86_bits_hazard(uint64_t config, uint64_t extended)
{
    if (config & X86_ANY_THREAD) {
        return "sets the any-thread bit (21)";
    }
    if (config & X86_MODES) {
        return "sets the USR or OS bit (16, 17)";
    }
    if (config & X86_PIN_INTERRUPT_ENABLE) {
        return "sets the PC, INT or EN bit (19, 20, 22)";
    }
    if (config & ~(X86_SETTABLE | extended)) {
        return "sets a bit outside event, umask, edge, inv and cmask";
    }
    return NULL;
}

static const char *intel_hazard(uint64_t config)
{
    uint64_t code = config & VPERF_RAW_CODE;
    uint8_t event = config;

    if (event == INTEL_OFFCORE_RESPONSE_0 ||
        event == INTEL_OFFCORE_RESPONSE_1 ||
        code == INTEL_OCR_0 || code == INTEL_OCR_1) {
        return "is an off-core response event";
    }
    if (code == INTEL_VIRTUAL_LBR) {
        return "claims the host's branch records";
    }
    return x86_bits_hazard(config, VPERF_RAW_INTEL_UMASK2);
}

static const char *amd_hazard(uint32_t family, uint64_t config)
{
    if (config & AMD_GUEST_HOST_ONLY) {
        return "sets the guest-only or host-only bit (40, 41)";
    }
    if ((config & AMD_MERGE_EVENT) == AMD_MERGE_EVENT) {
        return "chains two counters";
    }
    if (family < AMD_FIRST_ZEN_FAMILY &&
        (uint8_t)config >= AMD_FIRST_NORTHBRIDGE_EVENT) {
        return "is an uncore event";
    }
    return x86_bits_hazard(config, VPERF_RAW_AMD_EVENT_HIGH);
}

static const char *arm64_hazard(uint64_t config)
{
    if (config & ~VPERF_RAW_CODE) {
        return "sets a bit outside the event number (0 to 15)";
    }
    return config == ARM64_CHAIN ? "chains two counters" : NULL;
}

const char *vperf_raw_hazard(const VPerfModel *model, uint64_t config)
{
    switch (model->vendor) {
    case VPERF_VENDOR_INTEL:
        return intel_hazard(config);
    case VPERF_VENDOR_ARM64:
        return arm64_hazard(config);
    default:
        return amd_hazard(model->family, config);
    }
}
