/* A kernel that is stored without its zeros, or as codes for its few values.
 *
 * docs/bundle.md gives the bytes, and bundling/packing.py writes them.
 */
#pragma once

#include "core/cursor.h"
#include "core/int8/step.h"

typedef enum {
    EF_GROUPED = 1, /* For each block and each value: a count, and that many indices. */
    EF_LISTED,      /* For each block: a count, and that many pairs of index and weight. */
    EF_CODED,       /* Four bits for each weight. */
} ef_layout;

#define EF_CODES 16
/* A layer with at least the first number of places does the second number of them at once. */
#define EF_LEAST_TILED_PLACES 4
#define EF_TILE_PLACES 8

typedef struct {
    ef_layout layout;
    int32_t block_length, value_count;
    const int8_t *values;
    const uint8_t *rows; /* One for each output channel. */
} ef_packed;

#define EF_PACKED_HEADER_BYTES 3

static inline ef_packed ef_packed_at(const uint8_t *bytes) {
    const uint8_t *values = bytes + EF_PACKED_HEADER_BYTES;
    return (ef_packed){bytes[0], bytes[1] + 1, bytes[2], (const int8_t *)values, values + bytes[2]};
}

/* Take and check the header, and then each row. The kernels trust what has passed these. */
bool ef_packed_take_header(ef_cursor *from, ef_packed *packed);
bool ef_packed_take_row(ef_cursor *from, const ef_packed *packed, int32_t depth, int32_t *sum);

/* A tile holds each input of its places in 16 bits, with 128 added. It follows the patch, at the
 * next multiple of 4. */
#define EF_TILE_OFFSET 128
static inline uint32_t ef_tile_bytes(uint32_t depth) { return 2 * EF_TILE_PLACES * depth + 3; }
