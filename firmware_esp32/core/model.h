/* A bundle on an engine: give it one sample, and get a decision, or "pending".
 *
 *     raw values -> front_end.c -> scaling.c -> the engine -> decision.c -> json.c
 *                        '-> suspects.c --------------------------'
 *
 * model.c alone knows that order. A sample is given by setting a value for each feature, and then
 * calling `ef_model_answer`. Values that are set and never answered are overwritten by the next.
 */
#pragma once

#include "core/arena.h"
#include "core/bundle.h"
#include "core/decision.h"
#include "core/engine.h"
#include "core/suspects.h"

typedef struct {
    /* Set before loading. */
    const ef_engine *engine;
    ef_bundle bundle;

    ef_suspects suspects;
    ef_network network;
} ef_model;

/* Give each stage its memory, load the network, and run the bundle's tests. */
ef_status ef_model_load(ef_model *model, ef_arena arena);

/* Run those tests again. */
ef_status ef_model_test(ef_model *model);

/* The kind of every decision that is not pending. */
ef_decision_kind ef_model_kind(const ef_model *model);

/* How many values of each feature make one sample: 1, unless a row is a whole window or image. */
uint32_t ef_model_sample_steps(const ef_model *model);

/* NaN, infinity or one of the feature's markers counts as its mean. For a feature with categories,
 * `raw` is a category's code. */
void ef_model_set(ef_model *model, uint32_t step, uint32_t feature, float raw);

/* For a feature with categories. Text that is none of them counts as their mean. */
void ef_model_set_text(ef_model *model, uint32_t step, uint32_t feature, const char *text);

ef_status ef_model_answer(ef_model *model, ef_decision *decision);
