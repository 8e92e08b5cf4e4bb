#include "core/scaling.h"

#include <math.h>

#include "core/bytes.h"

float ef_scaled(const ef_bundle *bundle, uint32_t input, float value) {
    const float mean = ef_f32(bundle->means + 4 * input);
    const float scaled = (value - mean) / ef_f32(bundle->scales + 4 * input);
    return isfinite(scaled) ? scaled : NAN;
}

int8_t ef_level(const ef_bundle *bundle, float scaled) {
    if (isnan(scaled)) return (int8_t)bundle->input_zero_point;
    const float level = rintf(scaled / bundle->input_scale) + (float)bundle->input_zero_point;
    return (int8_t)fminf(fmaxf(level, INT8_MIN), INT8_MAX);
}
