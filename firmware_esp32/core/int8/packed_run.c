/* Convolutions and fully connected layers with packed kernels, which are read where they lie.
 *
 * Integer sums are the same in any order, so the outputs equal those of the dense kernel exactly.
 * Each function of a row adds one output channel's products to its sums, and gives the next row.
 */
#include <string.h>

#include "core/int8/packed.h"
#include "core/int8/window.h"

/* One place at a time. */

static const uint8_t *grouped_row(const ef_packed *packed, const uint8_t *row, const int8_t *x,
                                  int32_t depth, uint32_t *total) {
    uint32_t sum = 0;
    for (int32_t start = 0; start < depth; start += packed->block_length) {
        const int8_t *block = x + start;
        for (int32_t value = 0; value < packed->value_count; value++) {
            const uint32_t count = *row++;
            const uint8_t *fours = row + (count & ~3u), *end = row + count;
            int32_t inputs = 0;
            for (; row != fours; row += 4) {
                inputs += block[row[0]] + block[row[1]] + block[row[2]] + block[row[3]];
            }
            while (row != end) inputs += block[*row++];
            sum += (uint32_t)(inputs * packed->values[value]);
        }
    }
    *total = sum;
    return row;
}

static const uint8_t *listed_row(const ef_packed *packed, const uint8_t *row, const int8_t *x,
                                 int32_t depth, uint32_t *total) {
    uint32_t sum = 0;
    for (int32_t start = 0; start < depth; start += packed->block_length) {
        const int8_t *block = x + start;
        const uint32_t count = *row++;
        const uint8_t *fours = row + 2 * (count & ~3u), *end = row + 2 * count;
#define PRODUCT(i) (block[row[2 * (i)]] * (int8_t)row[2 * (i) + 1])
        for (; row != fours; row += 8) {
            sum += (uint32_t)(PRODUCT(0) + PRODUCT(1) + PRODUCT(2) + PRODUCT(3));
        }
        for (; row != end; row += 2) sum += (uint32_t)PRODUCT(0);
#undef PRODUCT
    }
    *total = sum;
    return row;
}

static const uint8_t *coded_row(const ef_packed *packed, const uint8_t *row, const int8_t *x,
                                int32_t depth, uint32_t *total) {
    const int8_t *values = packed->values, *eights = x + (depth & ~7), *twos = x + (depth & ~1);
    uint32_t sum = 0;
#define PAIR(i) (x[2 * (i)] * values[row[i] & 15] + x[2 * (i) + 1] * values[row[i] >> 4])
    for (; x != eights; x += 8, row += 4) sum += (uint32_t)(PAIR(0) + PAIR(1) + PAIR(2) + PAIR(3));
    for (; x != twos; x += 2, row++) sum += (uint32_t)PAIR(0);
#undef PAIR
    if (depth & 1) sum += (uint32_t)(*x * values[*row++ & 15]);
    *total = sum;
    return row;
}

void ef_convolve_packed(const ef_step *step, const int8_t *patch, const int8_t *weights,
                        int8_t *output) {
    const ef_packed packed = ef_packed_at((const uint8_t *)weights);
    const int32_t depth = ef_depth(&step->window);
    const uint8_t *row = packed.rows;
    for (int32_t channel = 0; channel < step->window.output_channels; channel++) {
        uint32_t sum;
        row = packed.layout == EF_GROUPED  ? grouped_row(&packed, row, patch, depth, &sum)
              : packed.layout == EF_LISTED ? listed_row(&packed, row, patch, depth, &sum)
                                           : coded_row(&packed, row, patch, depth, &sum);
        output[channel] = ef_channel_output(step, channel, sum);
    }
}

/* A tile of places at a time, so that each index is read once for all of them. */

/* One input at each of the places. 255 of them add up within 16 bits, so two share an addition. */
typedef union {
    uint16_t place[EF_TILE_PLACES];
    uint32_t pair[EF_TILE_PLACES / 2];
} lanes;

#define EACH_PLACE(i) _Pragma("GCC unroll 8") for (int i = 0; i < EF_TILE_PLACES; i++)
#define EACH_PAIR(i) _Pragma("GCC unroll 4") for (int i = 0; i < EF_TILE_PLACES / 2; i++)

static inline void add_products(uint32_t *sums, const lanes *inputs, int32_t weight) {
    EACH_PLACE(i) sums[i] += (uint32_t)(inputs->place[i] * weight);
}

static inline const uint8_t *grouped_tile_row(const ef_packed *packed, const uint8_t *row,
                                              const lanes *tile, int32_t depth, uint32_t *sums) {
    for (int32_t start = 0; start < depth; start += packed->block_length) {
        for (int32_t value = 0; value < packed->value_count; value++) {
            const uint8_t *end = row + 1 + *row;
            if (++row == end) continue;
            lanes inputs = {{0}};
            do {
                const lanes *input = &tile[start + *row++];
                EACH_PAIR(i) inputs.pair[i] += input->pair[i];
            } while (row != end);
            add_products(sums, &inputs, packed->values[value]);
        }
    }
    return row;
}

static inline const uint8_t *listed_tile_row(const ef_packed *packed, const uint8_t *row,
                                             const lanes *tile, int32_t depth, uint32_t *sums) {
    for (int32_t start = 0; start < depth; start += packed->block_length) {
        const uint8_t *end = row + 1 + 2 * *row;
        for (row++; row != end; row += 2) add_products(sums, &tile[start + row[0]], (int8_t)row[1]);
    }
    return row;
}

static inline const uint8_t *coded_tile_row(const ef_packed *packed, const uint8_t *row,
                                            const lanes *tile, int32_t depth, uint32_t *sums) {
    for (int32_t i = 0; i < depth; i++) {
        const int32_t weight = packed->values[row[i >> 1] >> (i & 1) * 4 & 15];
        if (weight) add_products(sums, &tile[i], weight);
    }
    return row + (depth + 1) / 2;
}

static void convolve_tile(const ef_step *step, const ef_packed *packed, const lanes *tile,
                          int32_t places, int8_t *output) {
    const int32_t depth = ef_depth(&step->window), channels = step->window.output_channels;
    const ef_step own = *step; /* A copy, which the compiler knows that no output overwrites. */
    const uint8_t *row = packed->rows;
    for (int32_t channel = 0; channel < channels; channel++) {
        uint32_t sums[EF_TILE_PLACES] = {0}, kept[EF_TILE_PLACES];
        row = packed->layout == EF_GROUPED  ? grouped_tile_row(packed, row, tile, depth, sums)
              : packed->layout == EF_LISTED ? listed_tile_row(packed, row, tile, depth, sums)
                                            : coded_tile_row(packed, row, tile, depth, sums);
        /* With no index that varies, `sums` stays in registers. */
        EACH_PLACE(i) kept[i] = sums[i];
        const ef_channel scaling = ((const ef_channel *)(step + 1))[channel];
        for (int32_t i = 0; i < places; i++) {
            output[i * channels + channel] =
                ef_to_output(&own, ef_wrapping_add((int32_t)kept[i], scaling.bias), scaling.factor);
        }
    }
}

void ef_run_tiles(const ef_step *step, const ef_operands *at) {
    const ef_window *window = &step->window;
    const ef_packed packed = ef_packed_at((const uint8_t *)at->second);
    const int32_t depth = ef_depth(window), places = ef_places(window);
    lanes *tile =
        (lanes *)(void *)(at->activations + (window->patch + (uint32_t)depth + 3) / 4 * 4);
    for (int32_t first = 0; first < places; first += EF_TILE_PLACES) {
        const int32_t count = places - first < EF_TILE_PLACES ? places - first : EF_TILE_PLACES;
        /* What the other lanes held before could carry into their neighbours. */
        if (count < EF_TILE_PLACES) memset(tile, 0, (size_t)depth * sizeof *tile);
        for (int32_t lane = 0; lane < count; lane++) {
            const int8_t *patch = ef_patch_at(step, at, first + lane);
            for (int32_t i = 0; i < depth; i++) {
                tile[i].place[lane] = (uint16_t)(patch[i] + EF_TILE_OFFSET);
            }
        }
        convolve_tile(step, &packed, tile, count, at->output + first * window->output_channels);
    }
}
