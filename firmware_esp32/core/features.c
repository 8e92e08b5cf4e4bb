#include "core/features.h"

ef_status ef_features_start(ef_spectrum *spectrum, ef_arena *arena, const ef_windowing *windowing) {
    if (windowing->features == EF_RAW) return EF_OK;
    const uint32_t size = windowing->fft_size;
    return ef_spectrum_start(spectrum, arena, size ? size : windowing->window, size);
}

static void extract_raw(const ef_extraction *job) {
    const ef_stream *stream = job->stream;
    for (uint32_t channel = 0; channel < stream->channels; channel++) {
        ef_walk walk = ef_walk_channel(stream, channel);
        for (uint32_t i = 0; i < stream->window; i++) {
            job->sink.put(job->sink.to, i * stream->channels + channel, ef_walk_on(&walk));
        }
    }
}

void ef_extract(const ef_extraction *job) {
    switch (job->windowing->features) {
    case EF_RAW: extract_raw(job); break;
    case EF_SUMMARY: ef_extract_summary(job); break;
    case EF_MEL: ef_extract_mel(job); break;
    }
}

void ef_put_feature(const ef_extraction *job, uint32_t input, float feature) {
    const ef_windowing *windowing = job->windowing;
    const uint32_t at = 4 * (input % windowing->last_axis);
    const float scaled = (feature - ef_f32(windowing->means + at)) / ef_f32(windowing->scales + at);
    job->sink.put(job->sink.to, input, scaled);
}
