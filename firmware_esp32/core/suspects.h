/* The features that a decision should not be trusted on: missing, marked, or out of range. */
#pragma once

#include "core/arena.h"
#include "core/decision.h"
#include "core/front_end.h"

typedef struct {
    uint32_t features, span;
    uint8_t *bits;
    uint32_t *samples_left; /* For how many more each feature stays suspect. NULL at a span of 1. */
} ef_suspects;

bool ef_is_suspect(const ef_bundle *bundle, uint32_t feature, ef_cell cell);

/* A decision rests on the last `span` samples. This takes a bit for each feature, and at a span
 * above 1 another four bytes for each. */
ef_status ef_suspects_start(ef_suspects *suspects, ef_arena *arena, uint32_t features,
                            uint32_t span);

/* A sample's step 0 replaces what was noted before, and its later steps add to that. */
void ef_suspects_note(ef_suspects *suspects, uint32_t step, uint32_t feature, bool suspect);

/* End a sample. Gives the features that are suspect in it, or in the rest of the span. */
ef_feature_set ef_suspects_close(ef_suspects *suspects);
