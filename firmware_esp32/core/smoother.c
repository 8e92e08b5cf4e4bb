#include "core/smoother.h"

#include <math.h>

void ef_smoother_reset(ef_smoother *smoother) {
    for (uint32_t i = 0; i < smoother->span * smoother->inputs; i++) smoother->rows[i] = NAN;
    smoother->seen = 0;
}

float ef_smoother_add(ef_smoother *smoother, const float *row, float *signals) {
    const uint32_t span = smoother->span, inputs = smoother->inputs;
    float *replaced = smoother->rows + smoother->oldest * inputs;
    smoother->oldest = (smoother->oldest + 1) % span;
    for (uint32_t i = 0; i < inputs; i++) {
        signals[inputs + i] = (row[i] - replaced[i]) / (float)span;
        replaced[i] = row[i];
        float sum = 0;
        uint32_t present = 0;
        for (uint32_t n = 0; n < span; n++) {
            const float value = smoother->rows[(smoother->oldest + n) % span * inputs + i];
            if (isnan(value)) continue;
            sum += value;
            present++;
        }
        signals[i] = present ? sum / (float)present : NAN;
    }
    smoother->seen += smoother->seen < span;
    return (float)smoother->seen / (float)span;
}
