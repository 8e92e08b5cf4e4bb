/* What a model makes of a sample. */
#pragma once

#include "core/bundle.h"

typedef enum {
    EF_PENDING, /* The sample was taken, and more are needed for a decision. */
    EF_LABEL,
} ef_decision_kind;

/* Its texts lie in the bundle, so it is valid while the device's lock is held. */
typedef struct {
    ef_decision_kind kind;
    uint32_t version;

    /* EF_LABEL */
    const char *label;
    uint32_t label_index;
    float confidence;
} ef_decision;

/* Fill in the kind and its fields, from the network's output. */
void ef_decide(const ef_bundle *bundle, const int8_t *output, ef_decision *decision);
