/* What the dense and the packed kernels of a sliding filter share. */
#pragma once

#include "core/int8/step.h"

/* The inputs under the filter. */
static inline int32_t ef_depth(const ef_window *window) {
    return window->y.filter * window->x.filter * window->input_channels;
}

static inline int32_t ef_places(const ef_window *window) {
    return window->batches * window->y.output * window->x.output;
}

static inline int8_t ef_channel_output(const ef_step *step, int32_t channel, uint32_t sum) {
    const ef_channel *own = (const ef_channel *)(step + 1) + channel;
    return ef_to_output(step, ef_wrapping_add((int32_t)sum, own->bias), own->factor);
}

/* The inputs under the filter at one of its places, valid until the next call. */
const int8_t *ef_patch_at(const ef_step *step, const ef_operands *at, int32_t place);

/* All of one place's output channels. */
void ef_convolve_packed(const ef_step *step, const int8_t *patch, const int8_t *weights,
                        int8_t *output);
