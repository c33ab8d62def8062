/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The file in which the guest's admin says what the host may ask for. */
#ifndef VPERF_AGENT_CONSENT_H
#define VPERF_AGENT_CONSENT_H

#include "agent.h"

/* Its VPerfSections. A missing file has none. */
GPtrArray *consent_load(const char *path, const AgentService *const *services,
                        GError **error);

/* The service's section, if that allows it. */
const VPerfSection *consent_find(const GPtrArray *sections,
                                 const AgentService *service);

#endif
