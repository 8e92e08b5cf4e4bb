/* A bundle on an engine: give it one sample, and get a decision, or "pending".
 *
 *     raw values -> front_end.c -> scaling.c -> stream.c -> features.c -> the engine -> decision.c
 *                        '-> suspects.c         '---- with a window ---'  '-> or watch.c, learner.c
 *
 * model.c alone knows that order. A sample is given by setting a value for each feature, and then
 * calling `ef_model_answer`. Values that are set and never answered are overwritten by the next.
 */
#pragma once

#include "core/engine.h"
#include "core/features.h"
#include "core/learner.h"
#include "core/suspects.h"

/* It holds no pointer into itself, so it can be copied. */
typedef struct {
    /* Set before loading. */
    const ef_engine *engine;
    ef_bundle bundle;

    ef_suspects suspects;
    float *sample; /* Scaled. NULL where values go straight into the network's input. */
    ef_stream stream;
    ef_spectrum spectrum;

    ef_network network;
    ef_outputs outputs;

    /* An anomaly model has these in the place of a network. */
    ef_watch watch;
    ef_learner learner;
    uint32_t samples_to_learn;
} ef_model;

/* Give each stage its memory, load the network, and run the bundle's tests. */
ef_status ef_model_load(ef_model *model, ef_arena arena);

/* Run those tests again. They start a new series. */
ef_status ef_model_test(ef_model *model);

/* The kind of every decision that is not pending. */
ef_decision_kind ef_model_kind(const ef_model *model);

/* How many values of each feature make one sample: 1, unless a row is a whole window or image. */
uint32_t ef_model_sample_steps(const ef_model *model);

/* NaN, infinity or one of the feature's markers is missing. For a feature with categories, `raw`
 * is a category's code. */
void ef_model_set(ef_model *model, uint32_t step, uint32_t feature, float raw);

/* For a feature with categories. Text that is none of them is missing. */
void ef_model_set_text(ef_model *model, uint32_t step, uint32_t feature, const char *text);

/* An anomaly model that has no baseline, and is not learning one, says so and takes no sample. */
ef_status ef_model_answer(ef_model *model, ef_decision *decision);

/* The first half of that, for a model with a `sample`. If the sample completes the model's input,
 * that goes to the sink, and this gives true. */
bool ef_model_take_sample(ef_model *model, ef_sink sink);

/* The next sample starts a new series. */
void ef_model_reset(ef_model *model);

/* The fewest samples that give a baseline. */
uint32_t ef_model_least_to_learn(const ef_model *model);

/* The next samples start a new series, and go to `learner`. When `samples_to_learn` reaches 0, the
 * caller finishes that, gives `watch` a baseline or the reason for having none, and resets. */
ef_status ef_model_learn(ef_model *model, uint32_t samples);
