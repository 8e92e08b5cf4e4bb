#include "core/classifier.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/category.h"

static void set_input(const ef_classifier *classifier, uint32_t step, uint32_t input, float value) {
    const ef_bundle *bundle = &classifier->bundle;
    const float mean = ef_f32(bundle->means + 4 * input);
    const float scaled = (value - mean) / ef_f32(bundle->scales + 4 * input);
    const float offset = isfinite(scaled) ? rintf(scaled / bundle->input_scale) : 0;
    classifier->network.input[step * bundle->step_inputs + input] =
        (int8_t)fminf(fmaxf(offset + (float)bundle->input_zero_point, INT8_MIN), INT8_MAX);
}

static void set_category(const ef_classifier *classifier, uint32_t step, const ef_feature *feature,
                         uint32_t category) {
    for (uint32_t i = 0; i < feature->category_count; i++) {
        const float value = category == EF_NO_CATEGORY ? NAN : (float)(i == category);
        set_input(classifier, step, feature->first_input + i, value);
    }
}

void ef_classifier_set(const ef_classifier *classifier, uint32_t step, uint32_t index, float raw) {
    const ef_feature feature = ef_bundle_feature(&classifier->bundle, index);
    for (uint32_t i = 0; i < feature.marker_count; i++) {
        if (raw == ef_f32(feature.markers + 4 * i)) raw = NAN;
    }
    if (feature.category_count) {
        set_category(classifier, step, &feature, ef_category_of_code(&feature, raw));
    } else {
        set_input(classifier, step, feature.first_input, raw);
    }
}

void ef_classifier_set_text(const ef_classifier *classifier, uint32_t step, uint32_t index,
                            const char *text) {
    const ef_bundle *bundle = &classifier->bundle;
    const ef_feature feature = ef_bundle_feature(bundle, index);
    set_category(classifier, step, &feature, ef_category_of_text(bundle, &feature, text));
}

/* Gives what follows the raw values. */
static const uint8_t *set_raw_test(const ef_classifier *classifier, const uint8_t *next) {
    const ef_bundle *bundle = &classifier->bundle;
    for (uint32_t step = 0; step < bundle->raw_test_steps; step++) {
        for (uint32_t i = 0; i < bundle->feature_count; i++) {
            if (ef_bundle_feature(bundle, i).category_count) {
                ef_classifier_set_text(classifier, step, i, (const char *)next);
                next += strlen((const char *)next) + 1;
            } else {
                ef_classifier_set(classifier, step, i, ef_f32(next));
                next += 4;
            }
        }
    }
    return next;
}

ef_status ef_classifier_test(const ef_classifier *classifier) {
    const ef_bundle *bundle = &classifier->bundle;
    const ef_network *network = &classifier->network;
    const uint32_t tolerance = classifier->engine->bit_exact ? 0 : bundle->tolerance;
    const uint32_t raw_levels = bundle->raw_test_steps * bundle->step_inputs;
    const uint32_t levels = raw_levels ? raw_levels : network->input_count;
    const uint8_t *next = bundle->tests;
    for (uint32_t test = 0; test < bundle->test_count; test++) {
        next = set_raw_test(classifier, next);
        if (memcmp(network->input, next, raw_levels) != 0) return EF_WRONG_TEST_INPUT;
        for (uint32_t i = 0; i < network->input_count; i++) {
            network->input[i] = (int8_t)next[i % levels];
        }
        next += levels;
        EF_TRY(classifier->engine->run(network));
        for (uint32_t i = 0; i < network->output_count; i++) {
            if ((uint32_t)abs(network->output[i] - (int8_t)*next++) > tolerance)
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
    if (network->input_count != bundle->step_inputs * bundle->steps ||
        network->output_count != bundle->label_count) {
        return EF_DAMAGED_BUNDLE;
    }
    return ef_classifier_test(classifier);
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
