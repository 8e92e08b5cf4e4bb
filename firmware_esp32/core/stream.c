#include "core/stream.h"

#include "core/scaling.h"

#define LARGEST_SAMPLE 1e4f /* In deviations. */

ef_status ef_stream_start(ef_stream *stream, ef_arena *arena, const ef_bundle *bundle) {
    const ef_windowing *windowing = &bundle->windowing;
    *stream = (ef_stream){
        .ring = ef_arena_take(arena, 4 * (uint64_t)windowing->window * bundle->step_inputs),
        .window = windowing->window,
        .stride = windowing->stride,
        .channels = bundle->step_inputs,
    };
    ef_stream_reset(stream);
    return stream->ring ? EF_OK : EF_ARENA_TOO_SMALL;
}

void ef_stream_reset(ef_stream *stream) { stream->due = stream->window; }

bool ef_stream_add(ef_stream *stream, const float *sample) {
    float *place = stream->ring + stream->oldest * stream->channels;
    for (uint32_t i = 0; i < stream->channels; i++) place[i] = ef_within(sample[i], LARGEST_SAMPLE);
    if (++stream->oldest == stream->window) stream->oldest = 0;
    if (--stream->due) return false;
    stream->due = stream->stride;
    return true;
}

uint32_t ef_stream_windows_in(const ef_stream *stream, uint32_t samples) {
    return samples < stream->due ? 0 : 1 + (samples - stream->due) / stream->stride;
}

ef_walk ef_walk_channel(const ef_stream *stream, uint32_t channel) {
    ef_walk scout = {stream, channel, stream->oldest, NAN};
    for (uint32_t i = 0; i < stream->window && isnan(scout.held); i++) ef_walk_on(&scout);
    return (ef_walk){stream, channel, stream->oldest, isnan(scout.held) ? 0 : scout.held};
}
