/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef VPERF_AGENT_PROFILE_SERVICE_H
#define VPERF_AGENT_PROFILE_SERVICE_H

#include "service/service.h"

extern const AgentService profile_service;

#endif
