/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a fuzz target gives to libFuzzer, or to replay.c. */
#ifndef VPERF_FUZZ_H
#define VPERF_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* Optional; runs once, before any input. */
int LLVMFuzzerInitialize(int *argc, char ***argv);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
