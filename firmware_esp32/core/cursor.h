/* Bytes that are read from the front, with no way to pass their end. */
#pragma once

#include <stdbool.h>

#include "core/bytes.h"

/* Once too much has been asked of it, `at` is NULL, and all that is taken is NULL or 0. */
typedef struct {
    const uint8_t *at;
    uint32_t left;
} ef_cursor;

static inline const uint8_t *ef_take(ef_cursor *from, uint64_t count) {
    const uint8_t *start = from->at;
    const bool there = start && count <= from->left;
    *from = there ? (ef_cursor){start + count, from->left - (uint32_t)count} : (ef_cursor){0};
    return there ? start : NULL;
}

static inline uint32_t ef_take_u32(ef_cursor *from) {
    const uint8_t *bytes = ef_take(from, 4);
    return bytes ? ef_u32(bytes) : 0;
}

static inline float ef_take_f32(ef_cursor *from) { return ef_float_from_bits(ef_take_u32(from)); }

static inline const char *ef_take_texts(ef_cursor *from, uint32_t count) {
    const char *start = (const char *)from->at;
    for (; count && from->at; count--) {
        const uint8_t *end = memchr(from->at, '\0', from->left);
        ef_take(from, end ? (uint64_t)(end - from->at) + 1 : UINT64_MAX);
    }
    return start;
}

/* Whether exactly what was there has been taken. */
static inline bool ef_used_up(ef_cursor from) { return from.at && !from.left; }
