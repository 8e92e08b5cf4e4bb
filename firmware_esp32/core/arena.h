/* The RAM of the live model. Stages take their state from the front, and the engine has the rest.
 */
#pragma once

#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t *at; /* 16-byte aligned. */
    uint32_t left;
} ef_arena;

/* Zeroed and 16-byte aligned, or NULL if there is no room. */
static inline void *ef_arena_take(ef_arena *arena, uint64_t bytes) {
    const uint64_t rounded = (bytes + 15) / 16 * 16;
    if (bytes > arena->left || rounded > arena->left) return NULL;
    void *taken = memset(arena->at, 0, (size_t)rounded);
    *arena = (ef_arena){arena->at + rounded, arena->left - (uint32_t)rounded};
    return taken;
}
