/* Convolutions, fully connected layers and pools. Nearly all of a model's time is spent here. */
#include <string.h>

#include "core/int8/window.h"

/* The filter's taps from `first` to before `end` lie on the input; tap 0 is at `origin`. */
typedef struct {
    int32_t origin, first, end;
} taps;

static taps taps_at(const ef_slide *slide, int32_t position) {
    const int32_t origin = position * slide->stride - slide->padding, gap = slide->dilation;
    const int32_t first = origin < 0 ? (gap - 1 - origin) / gap : 0;
    const int32_t end = (slide->input - origin + gap - 1) / gap;
    return (taps){origin, first, end < slide->filter ? end : slide->filter};
}

static int32_t pixel_offset(const ef_window *window, taps y, int32_t i, taps x, int32_t j) {
    const int32_t row = y.origin + i * window->y.dilation;
    const int32_t column = x.origin + j * window->x.dilation;
    return (row * window->x.input + column) * window->input_channels;
}

/* The inputs under the filter in one run, in the order of a channel's weights. */
static const int8_t *gather(const ef_step *step, const int8_t *image, taps y, taps x,
                            int8_t *patch) {
    const ef_window *window = &step->window;
    const int32_t area = window->y.filter * window->x.filter, channels = window->input_channels;
    if (area == 1) return image + pixel_offset(window, y, 0, x, 0);
    if ((y.end - y.first) * (x.end - x.first) != area) {
        memset(patch, step->first_zero, (size_t)(area * channels));
    }
    for (int32_t i = y.first; i < y.end; i++) {
        for (int32_t j = x.first; j < x.end; j++) {
            memcpy(patch + (i * window->x.filter + j) * channels,
                   image + pixel_offset(window, y, i, x, j), (size_t)channels);
        }
    }
    return patch;
}

const int8_t *ef_patch_at(const ef_step *step, const ef_operands *at, int32_t place) {
    const ef_window *window = &step->window;
    const int32_t line = place / window->x.output, batch = line / window->y.output;
    const int32_t image_bytes = window->y.input * window->x.input * window->input_channels;
    return gather(step, at->first + batch * image_bytes,
                  taps_at(&window->y, line % window->y.output),
                  taps_at(&window->x, place % window->x.output), at->activations + window->patch);
}

/* Four rows of weights at once, so that each input is loaded once for four products.
 * Unrolled further than four, it runs out of RISC-V registers and gets slower. */
static void dot_four(const int8_t *x, const int8_t *weights, int32_t depth, uint32_t sums[4]) {
    const int8_t *a = weights, *b = a + depth, *c = b + depth, *d = c + depth;
    uint32_t sum_a = 0, sum_b = 0, sum_c = 0, sum_d = 0;
#define ACCUMULATE(i)                 \
    sum_a += (uint32_t)(x[i] * a[i]); \
    sum_b += (uint32_t)(x[i] * b[i]); \
    sum_c += (uint32_t)(x[i] * c[i]); \
    sum_d += (uint32_t)(x[i] * d[i])
    for (const int8_t *end = x + (depth & ~3); x != end; x += 4, a += 4, b += 4, c += 4, d += 4) {
        ACCUMULATE(0);
        ACCUMULATE(1);
        ACCUMULATE(2);
        ACCUMULATE(3);
    }
    for (int32_t i = 0; i < (depth & 3); i++) {
        ACCUMULATE(i);
    }
#undef ACCUMULATE
    sums[0] = sum_a;
    sums[1] = sum_b;
    sums[2] = sum_c;
    sums[3] = sum_d;
}

static void convolve_pixel(const ef_step *step, const int8_t *patch, const int8_t *weights,
                           int8_t *output) {
    const ef_window *window = &step->window;
    const int32_t depth = ef_depth(window);
    int32_t channel = 0;
    for (; channel + 4 <= window->output_channels; channel += 4, weights += 4 * depth) {
        uint32_t sums[4];
        dot_four(patch, weights, depth, sums);
        for (int32_t i = 0; i < 4; i++) *output++ = ef_channel_output(step, channel + i, sums[i]);
    }
    for (; channel < window->output_channels; channel++) {
        uint32_t sum = 0;
        for (int32_t i = 0; i < depth; i++) sum += (uint32_t)(patch[i] * *weights++);
        *output++ = ef_channel_output(step, channel, sum);
    }
}

static void depthwise_pixel(const ef_step *step, const int8_t *image, taps y, taps x,
                            const int8_t *weights, int8_t *output) {
    const ef_window *window = &step->window;
    const int32_t channels = window->output_channels, fan_out = channels / window->input_channels;
    for (int32_t channel = 0; channel < channels; channel++) {
        uint32_t sum = 0;
        for (int32_t i = y.first; i < y.end; i++) {
            for (int32_t j = x.first; j < x.end; j++) {
                const int32_t value = image[pixel_offset(window, y, i, x, j) + channel / fan_out];
                const int32_t weight = weights[(i * window->x.filter + j) * channels + channel];
                sum += (uint32_t)((value - step->first_zero) * weight);
            }
        }
        output[channel] = ef_channel_output(step, channel, sum);
    }
}

static void max_pool_pixel(const ef_step *step, const int8_t *image, taps y, taps x,
                           int8_t *output) {
    const ef_window *window = &step->window;
    const int32_t channels = window->output_channels, greatest = step->greatest;
    memset(output, step->least, (size_t)channels);
    for (int32_t i = y.first; i < y.end; i++) {
        for (int32_t j = x.first; j < x.end; j++) {
            const int8_t *pixel = image + pixel_offset(window, y, i, x, j);
            for (int32_t channel = 0; channel < channels; channel++) {
                const int32_t value = pixel[channel];
                if (value > output[channel]) {
                    output[channel] = (int8_t)(value < greatest ? value : greatest);
                }
            }
        }
    }
}

static void average_pool_pixel(const ef_step *step, const int8_t *image, taps y, taps x,
                               int8_t *output) {
    const ef_window *window = &step->window;
    const int32_t count = (y.end - y.first) * (x.end - x.first);
    for (int32_t channel = 0; channel < window->output_channels; channel++) {
        int32_t sum = 0;
        for (int32_t i = y.first; i < y.end; i++) {
            for (int32_t j = x.first; j < x.end; j++) {
                sum += image[pixel_offset(window, y, i, x, j) + channel];
            }
        }
        const int32_t mean = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
        output[channel] = (int8_t)ef_clamp(mean, step->least, step->greatest);
    }
}

void ef_run_window(const ef_step *step, const ef_operands *at) {
    const ef_window *window = &step->window;
    const int8_t *image = at->first;
    int8_t *output = at->output, *patch = at->activations + window->patch;
    for (int32_t batch = 0; batch < window->batches; batch++) {
        for (int32_t row = 0; row < window->y.output; row++) {
            const taps y = taps_at(&window->y, row);
            for (int32_t column = 0; column < window->x.output; column++) {
                const taps x = taps_at(&window->x, column);
                if (step->kind == EF_STEP_CONVOLVE) {
                    convolve_pixel(step, gather(step, image, y, x, patch), at->second, output);
                } else if (step->kind == EF_STEP_CONVOLVE_PACKED) {
                    ef_convolve_packed(step, gather(step, image, y, x, patch), at->second, output);
                } else if (step->kind == EF_STEP_MAX_POOL) {
                    max_pool_pixel(step, image, y, x, output);
                } else if (step->kind == EF_STEP_DEPTHWISE) {
                    depthwise_pixel(step, image, y, x, at->second, output);
                } else {
                    average_pool_pixel(step, image, y, x, output);
                }
                output += window->output_channels;
            }
        }
        image += window->y.input * window->x.input * window->input_channels;
    }
}
