/* An anomaly model's two signals for each input: its level, and its change from row to row. */
#pragma once

#include <stdint.h>

#define EF_LARGEST_SIGNAL 1e15f /* In deviations. Its square is still a float. */

typedef struct {
    float *rows; /* Room for the last `span`. */
    uint32_t span, inputs, oldest, seen;
} ef_smoother;

/* The next row starts a new series. */
void ef_smoother_reset(ef_smoother *smoother);

/* Writes all levels and then all changes, as means over the span. A signal that missing cells hide
 * is NaN. Gives the share of a span that the series has had. */
float ef_smoother_add(ef_smoother *smoother, const float *row, float *signals);
