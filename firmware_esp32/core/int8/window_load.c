/* Loading the operators that slide a filter. A fully connected layer is a 1 x 1 convolution. */
#include <math.h>

#include "core/int8/loader.h"
#include "core/int8/packed.h"
#include "core/int8/window.h"

/* Field numbers in the options. A depthwise convolution has one more before its activation. */
enum { PADDING, STRIDE_X, STRIDE_Y };
enum { CONV_ACTIVATION = 3, CONV_DILATION_X, CONV_DILATION_Y };
enum { POOL_FILTER_X = 3, POOL_FILTER_Y, POOL_ACTIVATION };
enum { DENSE_ACTIVATION, DENSE_WEIGHTS_FORMAT };
enum { PADDING_SAME, PADDING_VALID };
enum { BATCH, HEIGHT, WIDTH, CHANNELS };

static bool in_range(int32_t size) { return size >= 1 && size <= INT16_MAX; }

/* Work out the padding, and check that the output's size is what it must be. */
static ef_status fit_slide(ef_slide *slide, int32_t padding) {
    EF_REQUIRE(in_range(slide->filter) && in_range(slide->stride) && in_range(slide->dilation));
    const int32_t span = (slide->filter - 1) * slide->dilation + 1;
    const int32_t starts = padding == PADDING_SAME ? slide->input : slide->input - span + 1;
    EF_REQUIRE(padding <= PADDING_VALID && in_range(span) && starts >= 1);
    EF_REQUIRE(slide->output == (starts + slide->stride - 1) / slide->stride);
    const int32_t overhang = (slide->output - 1) * slide->stride + span - slide->input;
    slide->padding = overhang > 0 ? overhang / 2 : 0;
    return EF_OK;
}

/* Complete a window whose filter sizes and dilations are set. */
static ef_status fit_window(ef_loader *loader, ef_window *window) {
    const int32_t *input = loader->first.dims, *output = loader->output.dims;
    EF_REQUIRE(loader->first.rank == 4 && loader->output.rank == 4);
    EF_REQUIRE(input[BATCH] == output[BATCH]);
    window->batches = input[BATCH];
    window->input_channels = input[CHANNELS];
    window->output_channels = output[CHANNELS];
    window->y.input = input[HEIGHT];
    window->y.output = output[HEIGHT];
    window->y.stride = ef_option(loader, STRIDE_Y, 4, 0);
    window->x.input = input[WIDTH];
    window->x.output = output[WIDTH];
    window->x.stride = ef_option(loader, STRIDE_X, 4, 0);
    const int32_t padding = ef_option(loader, PADDING, 1, PADDING_SAME);
    EF_TRY(fit_slide(&window->y, padding));
    return fit_slide(&window->x, padding);
}

static double channel_scale(ef_loader *loader, const ef_tensor *weights, int32_t channel) {
    const float input = loader->first.scale;
    const float weight = ef_tflite_scale(&loader->model, weights, (uint32_t)channel);
    /* In this one case the reference multiplies in single precision. */
    const bool single = loader->op.code == EF_FULLY_CONNECTED && weights->scales.count == 1;
    const double product = single ? (double)(input * weight) : (double)input * (double)weight;
    return weight > 0 ? product / (double)loader->output.scale : -1;
}

static ef_step_kind kind_of(const ef_loader *loader, const ef_window *window,
                            const ef_tensor *weights) {
    if (loader->op.code == EF_DEPTHWISE_CONV_2D) return EF_STEP_DEPTHWISE;
    if (!weights->packed_bytes) return EF_STEP_CONVOLVE;
    return ef_places(window) < EF_LEAST_TILED_PLACES ? EF_STEP_CONVOLVE_PACKED
                                                     : EF_STEP_CONVOLVE_TILES;
}

static ef_status place_patch(ef_loader *loader, ef_step *step) {
    ef_window *window = &step->window;
    const uint32_t depth = (uint32_t)ef_depth(window);
    if (step->kind == EF_STEP_CONVOLVE_TILES) {
        return ef_place_scratch(loader, depth + ef_tile_bytes(depth), &window->patch);
    }
    const bool gathers = window->y.filter * window->x.filter > 1;
    return gathers ? ef_place_scratch(loader, depth, &window->patch) : EF_OK;
}

/* The sum of w (x - zero) is that of w x, less a constant that each channel's bias can carry. */
static ef_status fold_zero_point(const ef_loader *loader, const ef_tensor *weights, ef_step *step) {
    const int32_t count = step->window.output_channels, depth = weights->count / count;
    const int32_t zero = step->first_zero + (step->kind == EF_STEP_CONVOLVE_TILES) * EF_TILE_OFFSET;
    const uint8_t *data = loader->model.file.bytes + weights->data;
    ef_cursor rows = {data, weights->packed_bytes};
    ef_packed packed = {0};
    if (weights->packed_bytes && !ef_packed_take_header(&rows, &packed)) return EF_DAMAGED_MODEL;
    ef_channel *channels = (ef_channel *)(step + 1);
    for (int32_t c = 0; c < count; c++) {
        int32_t sum = 0;
        if (!weights->packed_bytes) {
            for (int32_t i = 0; i < depth; i++) sum = ef_wrapping_add(sum, (int8_t)*data++);
        } else if (!ef_packed_take_row(&rows, &packed, depth, &sum)) {
            return EF_DAMAGED_MODEL;
        }
        channels[c].bias = (int32_t)((uint32_t)channels[c].bias - (uint32_t)sum * (uint32_t)zero);
    }
    return ef_used_up(rows) ? EF_OK : EF_DAMAGED_MODEL;
}

/* Append the step, with each output channel's bias and scale after it. */
static ef_status add_weighted_step(ef_loader *loader, const ef_window *window,
                                   const ef_tensor *weights, unsigned activation_field) {
    const bool depthwise = loader->op.code == EF_DEPTHWISE_CONV_2D;
    const int32_t count = window->output_channels, depth = weights->count / count;
    const uint32_t scales = weights->scales.count, axis = depthwise ? CHANNELS : 0;
    EF_REQUIRE(weights->zero_point == 0);
    EF_REQUIRE(scales == 1 || (scales == (uint32_t)count && weights->scales_axis == axis));
    ef_tensor bias = {0};
    if (loader->op.inputs.count > 2 && ef_input_index(loader, 2) != UINT32_MAX) {
        EF_TRY(ef_constant(loader, 2, EF_INT32, &bias));
        EF_REQUIRE(bias.count == count);
    }

    ef_step *step;
    EF_TRY(ef_add_step(loader, kind_of(loader, window, weights),
                       (uint32_t)count * (uint32_t)sizeof(ef_channel),
                       (uint64_t)loader->output.count * (uint64_t)depth, &step));
    step->window = *window;
    step->second = weights->data | EF_IN_FILE;

    ef_channel *channels = (ef_channel *)(step + 1);
    for (int32_t c = 0; c < count; c++) {
        channels[c].bias = bias.data ? ef_int32_at(loader, &bias, c) : 0;
        EF_REQUIRE(ef_factor_from(channel_scale(loader, weights, c), &channels[c].factor));
    }
    if (!depthwise) {
        EF_TRY(place_patch(loader, step));
        EF_TRY(fold_zero_point(loader, weights, step));
    }
    return ef_fuse_activation(loader, activation_field, step);
}

ef_status ef_load_convolution(ef_loader *loader) {
    const unsigned depthwise = loader->op.code == EF_DEPTHWISE_CONV_2D;
    ef_tensor weights;
    EF_TRY(ef_constant(loader, 1, depthwise ? EF_INT8 : EF_PACKED, &weights));
    ef_window window = {
        .y.filter = weights.dims[HEIGHT],
        .y.dilation = ef_option(loader, CONV_DILATION_Y + depthwise, 4, 1),
        .x.filter = weights.dims[WIDTH],
        .x.dilation = ef_option(loader, CONV_DILATION_X + depthwise, 4, 1),
    };
    EF_TRY(fit_window(loader, &window));
    if (depthwise) {
        EF_REQUIRE(weights.dims[0] == 1 && weights.dims[CHANNELS] == window.output_channels);
        EF_REQUIRE(window.output_channels % window.input_channels == 0);
    } else {
        EF_REQUIRE(weights.dims[0] == window.output_channels);
        EF_REQUIRE(weights.dims[CHANNELS] == window.input_channels);
    }
    return add_weighted_step(loader, &window, &weights, CONV_ACTIVATION + depthwise);
}

ef_status ef_load_fully_connected(ef_loader *loader) {
    ef_tensor weights;
    EF_TRY(ef_constant(loader, 1, EF_PACKED, &weights));
    EF_REQUIRE(weights.rank == 2 && ef_option(loader, DENSE_WEIGHTS_FORMAT, 1, 0) == 0);
    const int32_t units = weights.dims[EF_RANK - 2], depth = weights.dims[EF_RANK - 1];
    EF_REQUIRE(loader->output.dims[CHANNELS] == units && loader->first.count % depth == 0);
    EF_REQUIRE(loader->first.count / depth == loader->output.count / units);
    const ef_slide still = {.input = 1, .output = 1, .filter = 1, .stride = 1, .dilation = 1};
    const ef_window window = {loader->first.count / depth, depth, units, still, still, 0};
    return add_weighted_step(loader, &window, &weights, DENSE_ACTIVATION);
}

ef_status ef_load_pool(ef_loader *loader) {
    ef_window window = {
        .y = {.filter = ef_option(loader, POOL_FILTER_Y, 4, 0), .dilation = 1},
        .x = {.filter = ef_option(loader, POOL_FILTER_X, 4, 0), .dilation = 1},
    };
    EF_TRY(fit_window(loader, &window));
    EF_REQUIRE(window.input_channels == window.output_channels);
    EF_REQUIRE(loader->first.zero_point == loader->output.zero_point);
    EF_REQUIRE((double)fabsf(loader->first.scale - loader->output.scale) <= 1e-6);
    const uint64_t area = (uint64_t)(window.y.filter * window.x.filter);
    ef_step *step;
    EF_TRY(ef_add_step(loader,
                       loader->op.code == EF_MAX_POOL_2D ? EF_STEP_MAX_POOL : EF_STEP_AVERAGE_POOL,
                       0, (uint64_t)loader->output.count * area, &step));
    step->window = window;
    return ef_fuse_activation(loader, POOL_ACTIVATION, step);
}
