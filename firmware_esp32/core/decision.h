/* What a model makes of a sample. */
#pragma once

#include "core/arena.h"
#include "core/bundle.h"

#define EF_MOST_CAUSES 3

typedef enum {
    EF_PENDING, /* The sample was taken, and more are needed for a decision. */
    EF_LABEL,
    EF_VALUE,
    EF_ANOMALY,
} ef_decision_kind;

/* Some of a model's features. Feature number n has bit n % 8 of byte n / 8. */
typedef struct {
    const uint8_t *bits;
    uint32_t count; /* Of the bits that are set. */
} ef_feature_set;

/* It points into the bundle and the arena, so it is valid while the device's lock is held. */
typedef struct {
    ef_decision_kind kind;
    uint32_t version;
    const char *features; /* The names of all. */
    ef_feature_set suspect;

    /* EF_LABEL */
    const char *label;
    uint32_t label_index;
    float confidence;

    /* EF_VALUE */
    float value;

    /* EF_ANOMALY */
    float score;
    bool anomaly;
    uint32_t cause_count; /* 0 unless it is an anomaly. */
    const char *causes[EF_MOST_CAUSES];
} ef_decision;

/* Walks the names of a set's features. Start one as {set, features}. */
typedef struct {
    ef_feature_set left;
    const char *name;
    uint32_t index;
} ef_name_walk;

/* NULL after the last. */
const char *ef_walk_names(ef_name_walk *walk);

/* The network's outputs for the latest windows of a series, of which a decision takes the mean. */
typedef struct {
    int8_t *levels; /* NULL unless the model smooths. */
    uint32_t count, next;
} ef_outputs;

ef_status ef_outputs_start(ef_outputs *outputs, ef_arena *arena, const ef_bundle *bundle);

static inline void ef_outputs_reset(ef_outputs *outputs) { outputs->count = outputs->next = 0; }

/* Fill in the kind and its fields, from the network's output and those before it. */
void ef_decide(ef_outputs *outputs, const ef_bundle *bundle, const int8_t *output,
               ef_decision *decision);
