/* What operators share while a model loads: their tensors, and room in the arena. */
#pragma once

#include "core/int8/step.h"

#define EF_MAX_LIVE_TENSORS 24
/* About two seconds on an ESP32-C3, so that a bundle's tests end well within the watchdog's time.
 */
#define EF_MAX_OPERATIONS 50000000u

#define EF_REQUIRE(condition)                          \
    do {                                               \
        if (!(condition)) return EF_UNSUPPORTED_MODEL; \
    } while (0)

typedef struct {
    uint32_t tensor, offset, bytes;
    uint32_t last_reader;
} ef_placement;

typedef struct {
    ef_tflite model;
    uint8_t *steps;
    uint32_t room_bytes, steps_bytes, activations_bytes;
    uint32_t operations;
    ef_placement live[EF_MAX_LIVE_TENSORS];
    uint32_t live_count;

    /* The operator being loaded. */
    uint32_t index;
    ef_operator op;
    ef_tensor first, output;
    uint32_t first_at, output_at;
} ef_loader;

/* Give a tensor the lowest free offset, or that of the tensor it reshapes, until its last use. */
ef_status ef_place(ef_loader *loader, uint32_t tensor, uint32_t bytes, uint32_t *offset);
ef_status ef_place_at(ef_loader *loader, uint32_t tensor, uint32_t bytes, uint32_t offset);
/* Room that only the present operator uses. */
ef_status ef_place_scratch(ef_loader *loader, uint32_t bytes, uint32_t *offset);
/* Free what no operator after the present one reads. */
void ef_release(ef_loader *loader);

/* An int8 tensor with one scale that is a constant, or was written earlier. */
ef_status ef_operand(ef_loader *loader, uint32_t index, ef_tensor *tensor, uint32_t *at);
uint32_t ef_input_index(ef_loader *loader, uint32_t position);
ef_status ef_constant(ef_loader *loader, uint32_t position, unsigned type, ef_tensor *tensor);
int32_t ef_int32_at(const ef_loader *loader, const ef_tensor *constant, int32_t index);
int32_t ef_option(ef_loader *loader, unsigned field, unsigned width_bytes, int32_t if_absent);
float ef_float_option(ef_loader *loader, unsigned field);

/* Append a step from the first input to the output. */
ef_status ef_add_step(ef_loader *loader, ef_step_kind kind, uint32_t table_bytes,
                      uint64_t operations, ef_step **step);
/* Narrow a step's output range to the fused activation in an option's field. */
ef_status ef_fuse_activation(ef_loader *loader, unsigned field, ef_step *step);
int32_t ef_quantize(const ef_tensor *tensor, float value);
bool ef_same_quantization(const ef_tensor *a, const ef_tensor *b);
bool ef_same_shape(const ef_tensor *a, const ef_tensor *b);

ef_status ef_load_convolution(ef_loader *loader);
ef_status ef_load_fully_connected(ef_loader *loader);
ef_status ef_load_pool(ef_loader *loader);
ef_status ef_load_arithmetic(ef_loader *loader);
ef_status ef_load_concatenation(ef_loader *loader);
ef_status ef_load_pad(ef_loader *loader);
ef_status ef_load_slice(ef_loader *loader);
ef_status ef_load_transpose(ef_loader *loader);
ef_status ef_load_reduce(ef_loader *loader);
ef_status ef_load_softmax(ef_loader *loader);
ef_status ef_load_activation(ef_loader *loader);
