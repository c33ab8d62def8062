/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The wire format of Protocol Buffers, a field at a time. The libraries take a
 * message whole, and a recording is one message of any size.
 */
#ifndef VPERF_CLI_PROTOBUF_H
#define VPERF_CLI_PROTOBUF_H

#include <stdint.h>
#include <string.h>

#define PB_MAX_VARINT 10
/* A number with its tag, or what precedes a field's bytes. */
#define PB_MAX_FIELD (2 + PB_MAX_VARINT)

enum { PB_VARINT, PB_FIXED64, PB_BYTES, PB_FIXED32 = 5 };

/* Each of these returns the end of what it wrote. Fields are below 2048. */
static inline uint8_t *pb_put_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) {
        *at++ = value | 0x80;
    }
    *at++ = value;
    return at;
}

static inline uint8_t *pb_put_number(uint8_t *at, unsigned field,
                                     uint64_t value)
{
    return pb_put_varint(pb_put_varint(at, field << 3 | PB_VARINT), value);
}

static inline uint8_t *pb_put_size(uint8_t *at, unsigned field, size_t size)
{
    return pb_put_varint(pb_put_varint(at, field << 3 | PB_BYTES), size);
}

static inline uint8_t *pb_put_bytes(uint8_t *at, unsigned field,
                                    const uint8_t *start, const uint8_t *end)
{
    return mempcpy(pb_put_size(at, field, end - start), start, end - start);
}

typedef struct PbBytes {
    const uint8_t *at;
    const uint8_t *end;
} PbBytes;

typedef struct PbField {
    uint64_t id;
    uint64_t number;    /* 0 unless it is a varint */
    PbBytes bytes;      /* its encoding, if it is a number */
} PbField;

static inline bool pb_get_varint(PbBytes *input, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && input->at < input->end; shift += 7) {
        uint8_t byte = *input->at++;

        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

/*
 * False, with the input as it was, unless a whole field is next. A repeated
 * number can be taken from field->bytes whether it is packed or not.
 */
static inline bool pb_get_field(PbBytes *input, PbField *field)
{
    PbBytes rest = *input;
    uint64_t tag, size;

    if (!pb_get_varint(&rest, &tag)) {
        return false;
    }
    *field = (PbField) { .id = tag >> 3, .bytes.at = rest.at };
    switch (tag & 7) {
    case PB_VARINT:
        size = 0;
        if (!pb_get_varint(&rest, &field->number)) {
            return false;
        }
        break;
    case PB_BYTES:
        if (!pb_get_varint(&rest, &size)) {
            return false;
        }
        field->bytes.at = rest.at;
        break;
    case PB_FIXED64:
        size = 8;
        break;
    case PB_FIXED32:
        size = 4;
        break;
    default:
        return false;
    }
    if (size > rest.end - rest.at) {
        return false;
    }
    input->at = field->bytes.end = rest.at + size;
    return true;
}

#endif
