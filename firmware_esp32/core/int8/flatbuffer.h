/* Reading a FlatBuffer that may be hostile.
 *
 * A position is an offset into the file, and 0 is an absent table. A read outside the file gives
 * 0 and sets `damaged`, so a caller can read on and check once.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const uint8_t *bytes;
    uint32_t size;
    bool damaged;
} ef_flatbuffer;

/* All of its elements lie inside the file. */
typedef struct {
    uint32_t at;
    uint32_t count;
} ef_vector;

uint32_t ef_fb_root(ef_flatbuffer *file);
uint32_t ef_fb_scalar(ef_flatbuffer *file, uint32_t table, unsigned field, unsigned width_bytes,
                      uint32_t if_absent);
uint32_t ef_fb_table(ef_flatbuffer *file, uint32_t table, unsigned field);
ef_vector ef_fb_vector(ef_flatbuffer *file, uint32_t table, unsigned field, unsigned element_bytes);

/* A vector whose place and length are known. */
ef_vector ef_fb_span(ef_flatbuffer *file, uint32_t at, uint32_t count, unsigned element_bytes);

/* Elements of a vector of 32-bit numbers, and of a vector of tables. */
uint32_t ef_fb_word_at(ef_flatbuffer *file, ef_vector vector, uint32_t index);
uint32_t ef_fb_table_at(ef_flatbuffer *file, ef_vector vector, uint32_t index);
