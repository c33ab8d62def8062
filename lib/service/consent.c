/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <unistd.h>

#include "service.h"

static bool check_section(const VPerfSection *section, GError **error)
{
    bool allowed;

    if (!vperf_section_get(section, "allow")) {
        return vperf_config_fail(error, section->line, "[%s] needs \"allow = "
                                 "true\" or \"allow = false\"",
                                 section->kind->word);
    }
    return vperf_section_flag(section, "allow", &allowed, error) &&
           (!section->kind->parse ||
            section->kind->parse(NULL, section, error));
}

static GPtrArray *read_sections(const char *path,
                                const AgentService *const *services,
                                GError **error)
{
    g_autoptr(GBytes) content = vperf_config_read_file(path, error);
    g_autoptr(GPtrArray) kinds = g_ptr_array_new();
    g_autoptr(GPtrArray) sections = NULL;

    if (!content) {
        return NULL;
    }
    for (; *services; services++) {
        g_ptr_array_add(kinds, (void *)&(*services)->consent);
    }
    g_ptr_array_add(kinds, NULL);
    sections = vperf_sections_read(g_bytes_get_data(content, NULL),
                                   g_bytes_get_size(content),
                                   (const void *)kinds->pdata, error);
    for (unsigned i = 0; sections && i < sections->len; i++) {
        if (!check_section(sections->pdata[i], error)) {
            return NULL;
        }
    }
    return g_steal_pointer(&sections);
}

GPtrArray *consent_load(const char *path, const AgentService *const *services,
                        GError **error)
{
    GError *cause = NULL;
    GPtrArray *sections;

    if (access(path, F_OK) && errno == ENOENT) {
        return g_ptr_array_new();
    }
    sections = read_sections(path, services, &cause);
    if (!sections) {
        vperf_config_report(error, path, cause);
    }
    return sections;
}

const VPerfSection *consent_find(const GPtrArray *sections,
                                 const AgentService *service)
{
    for (unsigned i = 0; i < sections->len; i++) {
        const VPerfSection *section = sections->pdata[i];
        bool allowed;

        if (section->kind == &service->consent &&
            vperf_section_flag(section, "allow", &allowed, NULL) && allowed) {
            return section;
        }
    }
    return NULL;
}
