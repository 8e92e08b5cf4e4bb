/* From a feature's raw value to unscaled inputs: markers become NaN, and categories one-hot. */
#pragma once

#include "core/bundle.h"

/* One feature's part of a step. */
typedef struct {
    uint32_t first_input, input_count;
    float value;  /* NaN if there is no reading, or no such category. */
    uint32_t hot; /* Which of the inputs has `value`. The others are 0, unless that is NaN. */
} ef_cell;

/* For a feature with categories, `raw` is a category's code. */
ef_cell ef_cell_of_number(const ef_bundle *bundle, uint32_t index, float raw);
ef_cell ef_cell_of_text(const ef_bundle *bundle, uint32_t index, const char *text);

/* The value of input number `first_input + offset`. */
float ef_cell_value(ef_cell cell, uint32_t offset);
