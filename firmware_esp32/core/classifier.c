#include "core/classifier.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"

static ef_status run_tests(const ef_classifier *classifier) {
    const ef_network *network = &classifier->network;
    const uint32_t tolerance = classifier->engine->bit_exact ? 0 : classifier->bundle.tolerance;
    const int8_t *next = classifier->bundle.tests;
    for (uint32_t test = 0; test < classifier->bundle.test_count; test++) {
        memcpy(network->input, next, network->input_count);
        next += network->input_count;
        EF_TRY(classifier->engine->run(network));
        for (uint32_t i = 0; i < network->output_count; i++) {
            if ((uint32_t)abs(network->output[i] - *next++) > tolerance)
                return EF_WRONG_TEST_OUTPUT;
        }
    }
    return EF_OK;
}

ef_status ef_classifier_load(ef_classifier *classifier, uint8_t *arena, uint32_t arena_bytes) {
    const ef_bundle *bundle = &classifier->bundle;
    ef_network *network = &classifier->network;
    EF_TRY(
        classifier->engine->load(network, bundle->model, bundle->model_bytes, arena, arena_bytes));
    if (network->input_count != bundle->feature_count * bundle->steps ||
        network->output_count != bundle->label_count) {
        return EF_DAMAGED_BUNDLE;
    }
    return run_tests(classifier);
}

void ef_classifier_set(const ef_classifier *classifier, uint32_t step, uint32_t feature,
                       float raw) {
    const ef_bundle *bundle = &classifier->bundle;
    const float mean = ef_f32(bundle->means + 4 * feature);
    const float scaled = isfinite(raw) ? (raw - mean) / ef_f32(bundle->scales + 4 * feature) : 0;
    const float level = rintf(scaled / bundle->input_scale) + (float)bundle->input_zero_point;
    classifier->network.input[step * bundle->feature_count + feature] =
        (int8_t)fminf(fmaxf(level, INT8_MIN), INT8_MAX);
}

ef_status ef_classifier_run(const ef_classifier *classifier, ef_prediction *prediction) {
    const ef_bundle *bundle = &classifier->bundle;
    EF_TRY(classifier->engine->run(&classifier->network));
    int32_t greatest = INT8_MIN - 1;
    const char *label = bundle->labels;
    for (uint32_t i = 0; i < bundle->label_count; i++, label = ef_next_name(label)) {
        if (classifier->network.output[i] > greatest) {
            greatest = classifier->network.output[i];
            prediction->label = label;
        }
    }
    prediction->confidence = (float)(greatest - bundle->output_zero_point) * bundle->output_scale;
    return EF_OK;
}
