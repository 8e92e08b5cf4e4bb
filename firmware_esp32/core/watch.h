/* A baseline, fitted to the live anomaly model, as edgefed_common.tasks.baseline has it. */
#pragma once

#include "core/arena.h"
#include "core/baseline.h"
#include "core/decision.h"
#include "core/smoother.h"

#define EF_STALE_ANSWERS 200
#define EF_STALE_ALARMS 180

typedef struct {
    uint32_t own; /* Its place in the baseline. */
    uint32_t drifting;
    float own_mean, own_gain; /* For the signals that the baseline keeps. */
    float mean, deviation;    /* For the model's. Both means are NaN if the baseline lacks it. */
} ef_watched;

typedef struct {
    ef_status state; /* Unless it is EF_OK, there is no baseline to answer by, and this says why. */
    uint32_t unwatched;
    float threshold;
    ef_watched *inputs;
    float *row, *signals, *standardised, *whitened, *parts;
    /* For the smoother, and for whatever is needed only while there is no answer to give. */
    ef_arena room;
    ef_smoother smoother;

    uint8_t alarmed[EF_STALE_ANSWERS / 8]; /* A bit for each of the latest answers. */
    uint32_t oldest, alarms;
} ef_watch;

ef_status ef_watch_start(ef_watch *watch, ef_arena *arena, const ef_bundle *bundle,
                         uint32_t least_room_bytes);

/* Answer by this baseline from now on. It need not last, and cannot lie in the watch's room. */
void ef_watch_use(ef_watch *watch, const ef_bundle *bundle, const ef_baseline *baseline);

/* Just enough of that for `ef_watch_distance_of`. */
void ef_watch_fit(ef_watch *watch, const ef_bundle *bundle, const ef_baseline *baseline);

/* Of signals as a baseline of `inputs` inputs keeps them. */
float ef_watch_distance_of(const ef_watch *watch, const ef_bundle *bundle, const float *signals,
                           uint32_t inputs);

/* Of `standardised`. It is Mahalanobis's, by the fleet's covariance. */
float ef_watch_distance(const ef_watch *watch, const ef_bundle *bundle);

/* Fill in the score, the alarm and its causes, for `row`. */
void ef_watch_decide(ef_watch *watch, const ef_bundle *bundle, ef_decision *decision);
