/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <glib.h>
#include <string.h>

#include "perf/perf.h"

#define DATA_SIZE 128
#define MAX_RECORD 64
#define UNTOUCHED 0xee

/* Laid out as the kernel does it, only smaller. */
typedef struct Ring {
    VPerfRing header;
    uint8_t data[DATA_SIZE];
} Ring;

typedef union Record {
    struct perf_event_header header;
    uint8_t bytes[MAX_RECORD];
} Record;

static void start_at(Ring *ring, uint64_t position)
{
    memset(ring, 0, sizeof(*ring));
    ring->header.data_offset = offsetof(Ring, data);
    ring->header.data_size = DATA_SIZE;
    ring->header.data_head = ring->header.data_tail = position;
}

static Record put(Ring *ring, uint32_t type, uint16_t size)
{
    Record record = { .bytes = { 0 } };

    for (unsigned i = 0; i < size; i++) {
        record.bytes[i] = type + i;
    }
    record.header = (struct perf_event_header) { .type = type, .size = size };
    for (unsigned i = 0; i < size; i++) {
        ring->data[ring->header.data_head++ % DATA_SIZE] = record.bytes[i];
    }
    return record;
}

static void assert_next(Ring *ring, const Record *expected, size_t size)
{
    uint8_t got[MAX_RECORD + 1];

    memset(got, UNTOUCHED, sizeof(got));
    g_assert_false(vperf_ring_is_empty(&ring->header));
    g_assert_true(vperf_ring_read(&ring->header, got, size));
    g_assert_cmpmem(got, size, expected, size);
    g_assert_cmphex(got[size], ==, UNTOUCHED);
}

static void assert_at(const Ring *ring, uint64_t position,
                      const Record *expected)
{
    g_autofree void *copy = NULL;
    const struct perf_event_header *got = vperf_ring_peek(&ring->header,
                                                          position, &copy);

    g_assert_cmpmem(got, got->size, expected, expected->header.size);
}

static void assert_empty(Ring *ring)
{
    Record record;

    g_assert_true(vperf_ring_is_empty(&ring->header));
    g_assert_false(vperf_ring_read(&ring->header, &record, sizeof(record)));
    g_assert_cmpuint(ring->header.data_tail, ==, ring->header.data_head);
}

/* Whole, cut or padded, and wrapped at each place that it can be. */
static void test_every_size_and_place(void)
{
    Ring ring;

    for (unsigned place = 0; place < DATA_SIZE; place += 8) {
        for (unsigned size = 8; size <= MAX_RECORD; size += 8) {
            for (unsigned wanted = 8; wanted <= MAX_RECORD; wanted += 4) {
                Record first, second;

                start_at(&ring, 5 * DATA_SIZE + place);
                assert_empty(&ring);
                first = put(&ring, 1, size);
                second = put(&ring, 101, 16);
                assert_at(&ring, ring.header.data_tail, &first);
                assert_at(&ring, ring.header.data_tail + size, &second);
                assert_next(&ring, &first, wanted);
                assert_next(&ring, &second, 16);
                assert_empty(&ring);
            }
        }
    }
}

static void test_full_while_position_overflows(void)
{
    Record first, second;
    Ring ring;

    start_at(&ring, -(uint64_t)24);
    first = put(&ring, 1, DATA_SIZE / 2);
    second = put(&ring, 101, DATA_SIZE / 2);
    assert_next(&ring, &first, DATA_SIZE / 2);
    assert_next(&ring, &second, DATA_SIZE / 2);
    assert_empty(&ring);
}

static void test_map_failure(void)
{
    g_assert_null(vperf_ring_map(-1, getpagesize()));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ring/every-size-and-place", test_every_size_and_place);
    g_test_add_func("/ring/full", test_full_while_position_overflows);
    g_test_add_func("/ring/map-failure", test_map_failure);
    return g_test_run();
}
