/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "host.h"

G_DEFINE_QUARK(vperf-error-quark, vperf_error)
