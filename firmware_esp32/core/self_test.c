/* The tests that a bundle carries, which hold each stage to what Python made of the same values. */
#include <stdlib.h>

#include "core/bytes.h"
#include "core/model.h"
#include "core/scaling.h"

/* Gives what follows the raw values. */
static const uint8_t *set_raw_step(ef_model *model, uint32_t step, const uint8_t *next) {
    const ef_bundle *bundle = &model->bundle;
    for (uint32_t i = 0; i < bundle->feature_count; i++) {
        if (ef_bundle_feature(bundle, i).category_count) {
            ef_model_set_text(model, step, i, (const char *)next);
            next += strlen((const char *)next) + 1;
        } else {
            ef_model_set(model, step, i, ef_f32(next));
            next += 4;
        }
    }
    return next;
}

static ef_status test_network(const ef_model *model, const uint8_t *expected) {
    const ef_network *network = &model->network;
    const uint32_t tolerance = model->engine->bit_exact ? 0 : model->bundle.tolerance;
    EF_TRY(model->engine->run(network));
    for (uint32_t i = 0; i < network->output_count; i++) {
        if ((uint32_t)abs(network->output[i] - (int8_t)expected[i]) > tolerance) {
            return EF_WRONG_TEST_OUTPUT;
        }
    }
    return EF_OK;
}

static ef_status test_rows(ef_model *model) {
    const ef_bundle *bundle = &model->bundle;
    const ef_network *network = &model->network;
    const uint32_t raw_levels = bundle->raw_test_steps * bundle->step_inputs;
    const uint32_t levels = raw_levels ? raw_levels : network->input_count;
    const uint8_t *next = bundle->tests;
    for (uint32_t test = 0; test < bundle->test_count; test++) {
        for (uint32_t step = 0; step < bundle->raw_test_steps; step++) {
            next = set_raw_step(model, step, next);
        }
        if (memcmp(network->input, next, raw_levels) != 0) return EF_WRONG_TEST_INPUT;
        for (uint32_t i = 0; i < network->input_count; i++) {
            network->input[i] = (int8_t)next[i % levels];
        }
        EF_TRY(test_network(model, next + levels));
        next += levels + network->output_count;
    }
    return EF_OK;
}

/* A pair of a value and its margin. */
static bool is_near(float value, const uint8_t *pair) {
    const float expected = ef_f32(pair);
    return isnan(expected) ? isnan(value) : fabsf(value - expected) <= ef_f32(pair + 4);
}

typedef struct {
    const uint8_t *pairs;
    uint32_t every;
    bool wrong;
} comparison;

static void compare(void *to, uint32_t input, float value) {
    comparison *with = to;
    if (input % with->every == 0)
        with->wrong |= !is_near(value, with->pairs + 8 * (input / with->every));
}

/* The model is given the expected inputs, and not the device's, so that its results are certain. */
static ef_status test_after_inputs(ef_model *model, const uint8_t *pairs) {
    const ef_bundle *bundle = &model->bundle;
    const uint32_t checked = ef_bundle_checked_inputs(bundle);
    const bool detects = ef_model_kind(model) == EF_ANOMALY;
    for (uint32_t i = 0; i < bundle->input_count; i++) {
        const float value = ef_f32(pairs + 8 * (i % checked));
        if (detects) {
            model->watch.standardised[i] = isnan(value) ? 0 : value;
        } else {
            model->network.input[i] = ef_level(bundle, value);
        }
    }
    const uint8_t *result = pairs + 8 * checked;
    if (!detects) return test_network(model, result);
    return is_near(ef_watch_distance(&model->watch, bundle), result) ? EF_OK : EF_WRONG_TEST_OUTPUT;
}

/* A test's samples are drawn from a few, so that the longest window takes no more flash. */
static ef_status test_series(ef_model *model) {
    const ef_bundle *bundle = &model->bundle;
    const uint32_t count = bundle->raw_test_steps;
    const uint8_t *samples[EF_MAX_TEST_SAMPLES], *next = bundle->tests;
    for (uint32_t i = 0; i < count; i++) next = set_raw_step(model, 0, samples[i] = next);
    for (uint32_t test = 0; test < bundle->test_count; test++) {
        comparison with = {next, bundle->checked_every, false};
        ef_model_reset(model);
        set_raw_step(model, 0, samples[test % count]);
        for (uint32_t state = test; !ef_model_take_sample(model, (ef_sink){compare, &with});) {
            state = state * 1664525 + 1013904223;
            set_raw_step(model, 0, samples[(state >> 16) % count]);
        }
        if (with.wrong) return EF_WRONG_TEST_INPUT;
        EF_TRY(test_after_inputs(model, next));
        next += ef_bundle_series_test_bytes(bundle);
    }
    return EF_OK;
}

ef_status ef_model_test(ef_model *model) {
    const ef_status status = model->sample ? test_series(model) : test_rows(model);
    ef_model_reset(model);
    return status;
}
