#include "core/int8/loader.h"

#include <math.h>

#include "core/bytes.h"

#define SCRATCH UINT32_MAX

enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_RELU_N1_TO_1, ACTIVATION_RELU6 };

static const ef_placement *placement_of(const ef_loader *loader, uint32_t tensor) {
    for (uint32_t i = 0; i < loader->live_count; i++) {
        if (loader->live[i].tensor == tensor) return &loader->live[i];
    }
    return NULL;
}

static uint32_t last_reader(ef_loader *loader, uint32_t tensor) {
    ef_tflite *model = &loader->model;
    if (tensor == model->output) return UINT32_MAX;
    for (uint32_t index = model->operators.count; index-- > loader->index;) {
        ef_operator op;
        if (ef_tflite_operator(model, index, &op) != EF_OK) continue; /* Refused in its turn. */
        for (uint32_t i = 0; i < op.inputs.count; i++) {
            if (ef_fb_word_at(&model->file, op.inputs, i) == tensor) return index;
        }
    }
    return 0;
}

static uint32_t lowest_free_offset(const ef_loader *loader, uint32_t bytes) {
    uint32_t offset = 0;
    for (uint32_t i = 0; i < loader->live_count;) {
        const ef_placement *other = &loader->live[i++];
        if (offset < other->offset + other->bytes && other->offset < offset + bytes) {
            offset = other->offset + other->bytes;
            i = 0;
        }
    }
    return offset;
}

ef_status ef_place_at(ef_loader *loader, uint32_t tensor, uint32_t bytes, uint32_t offset) {
    EF_REQUIRE(loader->live_count < EF_MAX_LIVE_TENSORS && !placement_of(loader, tensor));
    if (offset + bytes > loader->room_bytes - loader->steps_bytes) return EF_ARENA_TOO_SMALL;
    if (offset + bytes > loader->activations_bytes) loader->activations_bytes = offset + bytes;
    const uint32_t reader = tensor == SCRATCH ? 0 : last_reader(loader, tensor);
    loader->live[loader->live_count++] = (ef_placement){tensor, offset, bytes, reader};
    return EF_OK;
}

ef_status ef_place(ef_loader *loader, uint32_t tensor, uint32_t bytes, uint32_t *offset) {
    *offset = lowest_free_offset(loader, bytes);
    return ef_place_at(loader, tensor, bytes, *offset);
}

ef_status ef_place_scratch(ef_loader *loader, uint32_t bytes, uint32_t *offset) {
    return ef_place(loader, SCRATCH, bytes, offset);
}

void ef_release(ef_loader *loader) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < loader->live_count; i++) {
        if (loader->live[i].last_reader > loader->index) loader->live[kept++] = loader->live[i];
    }
    loader->live_count = kept;
}

ef_status ef_operand(ef_loader *loader, uint32_t index, ef_tensor *tensor, uint32_t *at) {
    EF_TRY(ef_tflite_tensor(&loader->model, index, EF_INT8, tensor));
    EF_REQUIRE(tensor->scales.count == 1);
    if (tensor->data) {
        *at = tensor->data | EF_IN_FILE;
        return EF_OK;
    }
    const ef_placement *placement = placement_of(loader, index);
    /* The output has its place already, but no content yet. */
    EF_REQUIRE(placement && index != loader->op.output);
    *at = placement->offset;
    return EF_OK;
}

uint32_t ef_input_index(ef_loader *loader, uint32_t position) {
    return ef_fb_word_at(&loader->model.file, loader->op.inputs, position);
}

ef_status ef_constant(ef_loader *loader, uint32_t position, unsigned type, ef_tensor *tensor) {
    EF_TRY(ef_tflite_tensor(&loader->model, ef_input_index(loader, position), type, tensor));
    EF_REQUIRE(tensor->data);
    return EF_OK;
}

int32_t ef_int32_at(const ef_loader *loader, const ef_tensor *constant, int32_t index) {
    return (int32_t)ef_u32(loader->model.file.bytes + constant->data + 4 * index);
}

int32_t ef_option(ef_loader *loader, unsigned field, unsigned width_bytes, int32_t if_absent) {
    return (int32_t)ef_fb_scalar(&loader->model.file, loader->op.options, field, width_bytes,
                                 (uint32_t)if_absent);
}

float ef_float_option(ef_loader *loader, unsigned field) {
    return ef_float_from_bits((uint32_t)ef_option(loader, field, 4, 0));
}

ef_status ef_add_step(ef_loader *loader, ef_step_kind kind, uint32_t table_bytes,
                      uint64_t operations, ef_step **step) {
    const uint32_t bytes = (uint32_t)sizeof(ef_step) + table_bytes;
    if (bytes > loader->room_bytes - loader->steps_bytes - loader->activations_bytes) {
        return EF_ARENA_TOO_SMALL;
    }
    EF_REQUIRE(operations <= EF_MAX_OPERATIONS - loader->operations);
    loader->operations += (uint32_t)operations;
    *step = (ef_step *)(void *)(loader->steps + loader->steps_bytes);
    loader->steps_bytes += bytes;
    memset(*step, 0, sizeof **step);
    (*step)->kind = (uint8_t)kind;
    (*step)->first = loader->first_at;
    (*step)->first_zero = (int8_t)loader->first.zero_point;
    (*step)->output = loader->output_at;
    (*step)->output_zero = (int8_t)loader->output.zero_point;
    (*step)->least = INT8_MIN;
    (*step)->greatest = INT8_MAX;
    (*step)->table_bytes = table_bytes;
    return EF_OK;
}

int32_t ef_quantize(const ef_tensor *tensor, float value) {
    const float steps = roundf(value / tensor->scale);
    if (fabsf(steps) > 255) return steps < 0 ? INT8_MIN : INT8_MAX;
    return ef_clamp((int32_t)steps + tensor->zero_point, INT8_MIN, INT8_MAX);
}

ef_status ef_fuse_activation(ef_loader *loader, unsigned field, ef_step *step) {
    static const float ranges[][2] = {
        [ACTIVATION_NONE] = {-INFINITY, INFINITY},
        [ACTIVATION_RELU] = {0, INFINITY},
        [ACTIVATION_RELU_N1_TO_1] = {-1, 1},
        [ACTIVATION_RELU6] = {0, 6},
    };
    const int32_t activation = ef_option(loader, field, 1, ACTIVATION_NONE);
    EF_REQUIRE(activation <= ACTIVATION_RELU6);
    step->least = (int8_t)ef_quantize(&loader->output, ranges[activation][0]);
    step->greatest = (int8_t)ef_quantize(&loader->output, ranges[activation][1]);
    return EF_OK;
}

bool ef_same_quantization(const ef_tensor *a, const ef_tensor *b) {
    return a->scale == b->scale && a->zero_point == b->zero_point;
}

bool ef_same_shape(const ef_tensor *a, const ef_tensor *b) {
    return memcmp(a->dims, b->dims, sizeof a->dims) == 0;
}
