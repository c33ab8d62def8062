/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The syntax of a policy file. GKeyFile will not do: it forgets line numbers,
 * and lets a repeated key replace the first, which could drop a "deny".
 */
#ifndef VPERF_POLICY_FILE_H
#define VPERF_POLICY_FILE_H

#include "policy.h"

/* The code of such an error is the line, or 0 for the file as a whole. */
#define VPERF_POLICY_ERROR (vperf_policy_error_quark())
GQuark vperf_policy_error_quark(void);

/* Sets such an error and returns false. */
bool vperf_policy_fail(GError **error, unsigned line, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Passes such an error on, with the path and the line before its text. */
void vperf_policy_report(GError **error, const char *path, GError *cause);

typedef struct VPerfEntry {
    unsigned line;
    const char *key;
    char *value;
} VPerfEntry;

typedef struct VPerfSection VPerfSection;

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
GBytes *vperf_policy_read_file(const char *path, GError **error);

/* Returns the VPerfSections. The kinds end with NULL. */
GPtrArray *vperf_sections_read(const char *text, size_t size,
                               const VPerfSectionKind *const *kinds,
                               GError **error);

/* Also gives each section to its kind's parser. */
bool vperf_policy_read_sections(VPerfPolicy *policy, const char *text,
                                size_t size,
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
