/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Makes a guest's record from a tracepoint's, one harmless field at a time. */
#ifndef BROKER_ENCODER_H
#define BROKER_ENCODER_H

#include "host/host.h"

/* Of a raw record; no field beyond it is used. */
#define ENCODER_RAW_SIZE 240

typedef struct Encoder Encoder;

/*
 * words are a tracepoint's name and some of its fields, and format is its file
 * in tracefs. Fields that no guest may get are left out. Sets a VPERF_ERROR.
 */
Encoder *encoder_new(char **words, const char *format, GError **error);
void encoder_free(Encoder *encoder);

/* The config of its perf event, and the first two bytes of its raw records. */
unsigned encoder_id(const Encoder *encoder);

/* The tracepoint's name and those of the values, with spaces between them. */
const char *encoder_description(const Encoder *encoder);

/* For the operator: what was left out and why, or "". */
const char *encoder_omissions(const Encoder *encoder);

/* Sets size and values. False if the record is not about the thread itself. */
bool encoder_encode(Encoder *encoder, pid_t thread,
                    const uint8_t raw[ENCODER_RAW_SIZE],
                    struct virtio_perf_trace *record);

#endif
