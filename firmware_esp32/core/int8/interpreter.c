/* The default engine: an int8 interpreter for .tflite files that needs no heap. */
#include <stddef.h>

#include "core/engine.h"
#include "core/int8/loader.h"

static ef_status load_reshape(ef_loader *loader) {
    EF_REQUIRE(loader->first.count == loader->output.count && !loader->first.data);
    return ef_place_at(loader, loader->op.output, (uint32_t)loader->output.count, loader->first_at);
}

typedef ef_status (*load_function)(ef_loader *loader);

static load_function load_function_of(uint32_t code) {
    switch (code) {
    case EF_CONV_2D:
    case EF_DEPTHWISE_CONV_2D: return ef_load_convolution;
    case EF_FULLY_CONNECTED: return ef_load_fully_connected;
    case EF_AVERAGE_POOL_2D:
    case EF_MAX_POOL_2D: return ef_load_pool;
    case EF_ADD:
    case EF_MUL:
    case EF_SUB: return ef_load_arithmetic;
    case EF_CONCATENATION: return ef_load_concatenation;
    case EF_PAD: return ef_load_pad;
    case EF_SLICE: return ef_load_slice;
    case EF_TRANSPOSE: return ef_load_transpose;
    case EF_MEAN:
    case EF_REDUCE_MAX: return ef_load_reduce;
    case EF_SOFTMAX: return ef_load_softmax;
    case EF_HARD_SWISH:
    case EF_LEAKY_RELU:
    case EF_LOGISTIC:
    case EF_QUANTIZE:
    case EF_RELU:
    case EF_RELU6:
    case EF_TANH: return ef_load_activation;
    case EF_EXPAND_DIMS:
    case EF_RESHAPE:
    case EF_SQUEEZE: return load_reshape;
    default: return NULL;
    }
}

static ef_status read_activation(ef_loader *loader, uint32_t index, ef_tensor *tensor) {
    EF_TRY(ef_tflite_tensor(&loader->model, index, EF_INT8, tensor));
    EF_REQUIRE(!tensor->data && tensor->scales.count == 1);
    return EF_OK;
}

static ef_status load_operator(ef_loader *loader) {
    EF_TRY(ef_tflite_operator(&loader->model, loader->index, &loader->op));
    const load_function load = load_function_of(loader->op.code);
    EF_REQUIRE(load);
    EF_TRY(ef_operand(loader, ef_input_index(loader, 0), &loader->first, &loader->first_at));
    EF_TRY(read_activation(loader, loader->op.output, &loader->output));
    if (load != load_reshape) {
        const uint32_t bytes = (uint32_t)loader->output.count;
        EF_TRY(ef_place(loader, loader->op.output, bytes, &loader->output_at));
    }
    EF_TRY(load(loader));
    ef_release(loader);
    return loader->model.file.damaged ? EF_DAMAGED_MODEL : EF_OK;
}

static ef_status load_model(ef_network *network, const uint8_t *model, uint32_t model_bytes,
                            uint8_t *arena, uint32_t arena_bytes) {
    if (arena_bytes < EF_PROGRAM_BYTES) return EF_ARENA_TOO_SMALL;
    ef_loader loader = {
        .steps = arena + EF_PROGRAM_BYTES,
        .room_bytes = arena_bytes - EF_PROGRAM_BYTES,
    };
    EF_TRY(ef_tflite_open(&loader.model, model, model_bytes));

    uint32_t input_at, output_at;
    EF_TRY(read_activation(&loader, loader.model.input, &loader.first));
    network->input_count = (uint32_t)loader.first.count;
    EF_TRY(ef_place(&loader, loader.model.input, network->input_count, &input_at));
    for (; loader.index < loader.model.operators.count; loader.index++) {
        EF_TRY(load_operator(&loader));
    }
    loader.op.output = UINT32_MAX;
    EF_TRY(ef_operand(&loader, loader.model.output, &loader.output, &output_at));
    EF_REQUIRE(!loader.output.data);

    ef_program *program = (ef_program *)(void *)arena;
    *program = (ef_program){model, loader.steps_bytes, loader.operations};
    int8_t *activations = (int8_t *)loader.steps + loader.steps_bytes;
    network->input = activations + input_at;
    network->output = activations + output_at;
    network->output_count = (uint32_t)loader.output.count;
    network->arena_used_bytes = EF_PROGRAM_BYTES + loader.steps_bytes + loader.activations_bytes;
    network->state = program;
    return EF_OK;
}

static const int8_t *address(const ef_program *program, const int8_t *activations, uint32_t at) {
    return at & EF_IN_FILE ? (const int8_t *)program->file + (at & ~EF_IN_FILE) : activations + at;
}

static ef_status run_model(const ef_network *network) {
    static void (*const kernels[])(const ef_step *, const ef_operands *) = {
        [EF_STEP_CONVOLVE] = ef_run_window,
        [EF_STEP_CONVOLVE_PACKED] = ef_run_window,
        [EF_STEP_CONVOLVE_TILES] = ef_run_tiles,
        [EF_STEP_DEPTHWISE] = ef_run_window,
        [EF_STEP_MAX_POOL] = ef_run_window,
        [EF_STEP_AVERAGE_POOL] = ef_run_window,
        [EF_STEP_ADD] = ef_run_grid,
        [EF_STEP_SUBTRACT] = ef_run_grid,
        [EF_STEP_MULTIPLY] = ef_run_grid,
        [EF_STEP_COPY] = ef_run_grid,
        [EF_STEP_MEAN] = ef_run_reduce,
        [EF_STEP_MAX] = ef_run_reduce,
        [EF_STEP_SOFTMAX] = ef_run_softmax,
        [EF_STEP_LOOK_UP] = ef_run_look_up,
    };
    const ef_program *program = network->state;
    int8_t *next = (int8_t *)network->state + EF_PROGRAM_BYTES;
    int8_t *activations = next + program->steps_bytes;
    while (next < activations) {
        const ef_step *step = (const ef_step *)(void *)next;
        const ef_operands at = {
            address(program, activations, step->first),
            address(program, activations, step->second),
            activations + step->output,
            activations,
        };
        kernels[step->kind](step, &at);
        next += sizeof *step + step->table_bytes;
    }
    return EF_OK;
}

const ef_engine ef_int8_engine = {"int8", true, load_model, run_model};
