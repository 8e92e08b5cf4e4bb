/* The tests that a bundle carries, which hold each stage to what Python made of the same values. */
#include <stdlib.h>

#include "core/bytes.h"
#include "core/model.h"

/* Gives what follows the raw values. */
static const uint8_t *set_raw_test(ef_model *model, const uint8_t *next) {
    const ef_bundle *bundle = &model->bundle;
    for (uint32_t step = 0; step < bundle->raw_test_steps; step++) {
        for (uint32_t i = 0; i < bundle->feature_count; i++) {
            if (ef_bundle_feature(bundle, i).category_count) {
                ef_model_set_text(model, step, i, (const char *)next);
                next += strlen((const char *)next) + 1;
            } else {
                ef_model_set(model, step, i, ef_f32(next));
                next += 4;
            }
        }
    }
    return next;
}

ef_status ef_model_test(ef_model *model) {
    const ef_bundle *bundle = &model->bundle;
    const ef_network *network = &model->network;
    const uint32_t tolerance = model->engine->bit_exact ? 0 : bundle->tolerance;
    const uint32_t raw_levels = bundle->raw_test_steps * bundle->step_inputs;
    const uint32_t levels = raw_levels ? raw_levels : network->input_count;
    const uint8_t *next = bundle->tests;
    for (uint32_t test = 0; test < bundle->test_count; test++) {
        next = set_raw_test(model, next);
        if (memcmp(network->input, next, raw_levels) != 0) return EF_WRONG_TEST_INPUT;
        for (uint32_t i = 0; i < network->input_count; i++) {
            network->input[i] = (int8_t)next[i % levels];
        }
        next += levels;
        EF_TRY(model->engine->run(network));
        for (uint32_t i = 0; i < network->output_count; i++) {
            if ((uint32_t)abs(network->output[i] - (int8_t)*next++) > tolerance)
                return EF_WRONG_TEST_OUTPUT;
        }
    }
    return EF_OK;
}
