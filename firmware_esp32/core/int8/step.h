/* Loading turns each operator into steps, which lie in the arena and hold only checked numbers.
 * Running walks the steps and never reads the file's structure again.
 *
 * The arena holds an ef_program, the steps, and then the activations. Its size is the same on
 * every processor, because the server's planner (bundling/arena.py) must arrive at it too.
 */
#pragma once

#include "core/int8/fixed_point.h"
#include "core/int8/tflite.h"

/* An operand is an offset into the activations or, with this bit, into the model's file. */
#define EF_IN_FILE 0x80000000u

typedef enum {
    EF_STEP_CONVOLVE,
    EF_STEP_CONVOLVE_PACKED,
    EF_STEP_CONVOLVE_TILES,
    EF_STEP_DEPTHWISE,
    EF_STEP_MAX_POOL,
    EF_STEP_AVERAGE_POOL,
    EF_STEP_ADD,
    EF_STEP_SUBTRACT,
    EF_STEP_MULTIPLY,
    EF_STEP_COPY,
    EF_STEP_MEAN,
    EF_STEP_MAX,
    EF_STEP_SOFTMAX,
    EF_STEP_LOOK_UP,
} ef_step_kind;

/* How a filter slides along the height or the width. */
typedef struct {
    int32_t input, output, filter, stride, dilation, padding;
} ef_slide;

typedef struct {
    int32_t batches, input_channels, output_channels;
    ef_slide y, x;
    uint32_t
        patch; /* Room for the inputs under the filter, and for a tile, where they are needed. */
} ef_window;

/* A walk over `dims` that moves two cursors. In arithmetic they are in the two inputs, and in a
 * copy in the input and the output. */
typedef struct {
    int32_t dims[EF_RANK], first_strides[EF_RANK], second_strides[EF_RANK];
    union {
        ef_factor factors[3]; /* Of the first input, the second, and the result. */
        struct {
            uint32_t start, fill_bytes; /* A copy fills that much output, then writes at `start`. */
        };
    };
} ef_grid;

/* The input as outer x length x inner, worked along the middle axis. */
typedef struct {
    int32_t outer, length, inner;
    ef_factor factor;
    int32_t least_difference; /* Softmax counts what lies further below the greatest as 0. */
} ef_lanes;

typedef struct {
    int32_t bias;
    ef_factor factor;
} ef_channel;

typedef struct {
    uint8_t kind;
    int8_t first_zero, second_zero, output_zero, least, greatest;
    uint32_t first, second, output;
    uint32_t table_bytes; /* Of what follows the step: ef_channels, or a look-up table. */
    union {
        ef_window window;
        ef_grid grid;
        ef_lanes lanes;
    };
} ef_step;

typedef struct {
    const uint8_t *file;
    uint32_t steps_bytes;
    uint32_t operations; /* Multiply-accumulates, and one for each element of other steps. */
} ef_program;

#define EF_PROGRAM_BYTES 16
_Static_assert(sizeof(ef_program) <= EF_PROGRAM_BYTES, "the planner counts 16 bytes");
_Static_assert(sizeof(ef_step) == 96 && sizeof(ef_channel) == 12, "the planner counts these");

/* A step's operands as addresses. */
typedef struct {
    const int8_t *first, *second;
    int8_t *output, *activations;
} ef_operands;

static inline int8_t ef_to_output(const ef_step *step, int32_t value, ef_factor factor) {
    const int32_t scaled = ef_wrapping_add(ef_scale(value, factor), step->output_zero);
    return (int8_t)ef_clamp(scaled, step->least, step->greatest);
}

void ef_run_window(const ef_step *step, const ef_operands *at);
void ef_run_tiles(const ef_step *step, const ef_operands *at);
void ef_run_grid(const ef_step *step, const ef_operands *at);
void ef_run_reduce(const ef_step *step, const ef_operands *at);
void ef_run_softmax(const ef_step *step, const ef_operands *at);
void ef_run_look_up(const ef_step *step, const ef_operands *at);
