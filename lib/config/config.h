/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The syntax of policy files and of the agent's consent file. GKeyFile will not
 * do: it forgets line numbers, and lets a repeated key replace the first, which
 * could drop a "deny".
 */
#ifndef VPERF_CONFIG_H
#define VPERF_CONFIG_H

#include "../base/base.h"

#define VPERF_CONFIG_MAX_SIZE (1024 * 1024)

/* The code of such an error is the line, or 0 for the file as a whole. */
#define VPERF_CONFIG_ERROR (vperf_config_error_quark())
GQuark vperf_config_error_quark(void);

/* Sets such an error and returns false. */
bool vperf_config_fail(GError **error, unsigned line, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Passes such an error on, with the path and the line before its text. */
void vperf_config_report(GError **error, const char *path, GError *cause);

typedef struct VPerfEntry {
    unsigned line;
    const char *key;
    char *value;
} VPerfEntry;

typedef struct VPerfSection VPerfSection;
/* What a parser fills in. Only lib/policy knows its members. */
typedef struct VPerfPolicy VPerfPolicy;

typedef struct VPerfSectionKind {
    const char *word;
    const char *example_name;   /* NULL if the header takes no name */
    const char *const *keys;    /* ends with NULL */
    bool (*parse)(VPerfPolicy *policy, const VPerfSection *section,
                  GError **error);
} VPerfSectionKind;

struct VPerfSection {
    const VPerfSectionKind *kind;
    unsigned line;
    char *name;
    GArray *entries;
};

/* Reads a regular file of a policy's size, and never waits for a writer. */
GBytes *vperf_config_read_file(const char *path, GError **error);

/* Returns the VPerfSections. The kinds end with NULL. */
GPtrArray *vperf_sections_read(const char *text, size_t size,
                               const VPerfSectionKind *const *kinds,
                               GError **error);

/* NULL if the section does not set the key. */
const VPerfEntry *vperf_section_get(const VPerfSection *section,
                                    const char *key);
const VPerfEntry *vperf_section_require(const VPerfSection *section,
                                        const char *key, GError **error);

/* False unless the section sets it. */
bool vperf_section_flag(const VPerfSection *section, const char *key,
                        bool *flag, GError **error);

/* A NULL entry is an empty list. */
GStrv vperf_entry_list(const VPerfEntry *entry, GError **error);

#endif
