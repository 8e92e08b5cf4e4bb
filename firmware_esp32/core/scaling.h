/* From an input in its own unit to deviations from its mean, and from those to an int8 level. */
#pragma once

#include "core/bundle.h"

/* Not clipped. What is not finite is missing, and gives NaN. */
float ef_scaled(const ef_bundle *bundle, uint32_t input, float value);

/* NaN counts as the mean. */
int8_t ef_level(const ef_bundle *bundle, float scaled);

/* Held within `limit` of 0. NaN stays. */
static inline float ef_within(float value, float limit) {
    return value > limit ? limit : value < -limit ? -limit : value;
}
