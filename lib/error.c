/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "host.h"

G_DEFINE_QUARK(vperf_error_quark, vperf_error)
