/* An engine runs an int8 .tflite file where it lies, with an arena as its only memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/status.h"

/* A loaded model. It is valid until the arena is given to `load` again. */
typedef struct {
    int8_t *input; /* Running may overwrite it. */
    const int8_t *output;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t arena_used_bytes;
    void *state;
} ef_network;

typedef struct {
    const char *name;
    /* Whether it rounds exactly as tflite-micro's reference kernels do. */
    bool bit_exact;
    /* The model and the arena are 16-byte aligned. */
    ef_status (*load)(ef_network *network, const uint8_t *model, uint32_t model_bytes,
                      uint8_t *arena, uint32_t arena_bytes);
    ef_status (*run)(const ef_network *network);
} ef_engine;

extern const ef_engine ef_int8_engine;
extern const ef_engine ef_tflite_micro_engine;
