/* From a complete window to a model's inputs, as edgefed_common.front_end defines them. */
#pragma once

#include "core/spectrum.h"
#include "core/stream.h"

#define EF_POWER_FLOOR 1e-6f

/* Takes each input once, in any order, so that nothing need hold them all as floats. */
typedef struct {
    void (*put)(void *to, uint32_t input, float value);
    void *to;
} ef_sink;

typedef struct {
    const ef_windowing *windowing;
    const ef_stream *stream;
    const ef_spectrum *spectrum;
    ef_sink sink;
} ef_extraction;

/* The room that the features are worked out in. Raw ones need none. */
ef_status ef_features_start(ef_spectrum *spectrum, ef_arena *arena, const ef_windowing *windowing);

void ef_extract(const ef_extraction *job);

/* The two kinds that are not raw, and how each hands on a feature for scaling. */
void ef_extract_summary(const ef_extraction *job);
void ef_extract_mel(const ef_extraction *job);
void ef_put_feature(const ef_extraction *job, uint32_t input, float feature);
