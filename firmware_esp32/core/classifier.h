/* A bundle on an engine: raw features in, label and confidence out. */
#pragma once

#include "core/bundle.h"
#include "core/engine.h"

typedef struct {
    const ef_engine *engine;
    ef_bundle bundle;
    ef_network network;
} ef_classifier;

typedef struct {
    const char *label;
    float confidence;
} ef_prediction;

/* Load the model of the classifier's bundle on its engine, and run the bundle's test inputs. */
ef_status ef_classifier_load(ef_classifier *classifier, uint8_t *arena, uint32_t arena_bytes);

/* Run those tests again. */
ef_status ef_classifier_test(const ef_classifier *classifier);

/* Set every feature before each run. NaN, infinity or one of the feature's markers counts as its
 * mean. For a feature with categories, `raw` is a category's code. */
void ef_classifier_set(const ef_classifier *classifier, uint32_t step, uint32_t index, float raw);

/* For a feature with categories. Text that is none of them counts as their mean. */
void ef_classifier_set_text(const ef_classifier *classifier, uint32_t step, uint32_t index,
                            const char *text);

ef_status ef_classifier_run(const ef_classifier *classifier, ef_prediction *prediction);
