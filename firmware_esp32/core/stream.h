/* The latest window of scaled samples, and when the next one is complete. */
#pragma once

#include <math.h>

#include "core/arena.h"
#include "core/bundle.h"

typedef struct {
    float *ring; /* `window` samples of `channels` values. NaN is a missing one. */
    uint32_t window, stride, channels;
    uint32_t oldest; /* The place that the next sample takes. */
    uint32_t due;    /* So many more samples complete a window. */
} ef_stream;

ef_status ef_stream_start(ef_stream *stream, ef_arena *arena, const ef_bundle *bundle);

/* The next sample starts a new series. */
void ef_stream_reset(ef_stream *stream);

/* Whether this sample completes a window. */
bool ef_stream_add(ef_stream *stream, const float *sample);

/* How many windows the next samples will complete, unless there is a reset. */
uint32_t ef_stream_windows_in(const ef_stream *stream, uint32_t samples);

/* Goes through one channel of a complete window, from its oldest sample. */
typedef struct {
    const ef_stream *stream;
    uint32_t channel, place;
    float held;
} ef_walk;

ef_walk ef_walk_channel(const ef_stream *stream, uint32_t channel);

/* A missing sample repeats the one before it, or at the start the first that is there. */
static inline float ef_walk_on(ef_walk *walk) {
    const ef_stream *stream = walk->stream;
    const float value = stream->ring[walk->place * stream->channels + walk->channel];
    if (++walk->place == stream->window) walk->place = 0;
    if (!isnan(value)) walk->held = value;
    return walk->held;
}
