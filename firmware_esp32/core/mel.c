/* `--features mel`: the log of each mel band's power, in frames that overlap by half. */
#include "core/features.h"

/* Between two edges, one band's triangle rises and that of the band before it falls. */
static void put_bands(const ef_extraction *job, uint32_t first, float unit) {
    const ef_windowing *windowing = job->windowing;
    float before = 0;
    for (uint32_t band = 0, bin = 1; band <= windowing->bands; band++) {
        const float start = ef_f32(windowing->edges + 4 * band);
        const float end = ef_f32(windowing->edges + 4 * (band + 1)), slope = 1 / (end - start);
        float rising = 0;
        for (float place; bin <= windowing->fft_size / 2 && (place = (float)bin) < end; bin++) {
            const float power = ef_spectrum_power(job->spectrum, bin) * slope;
            rising += power * (place - start);
            before += power * (end - place);
        }
        if (band)
            ef_put_feature(job, first + band - 1, logf(before * unit * unit + EF_POWER_FLOOR));
        before = rising;
    }
}

void ef_extract_mel(const ef_extraction *job) {
    const ef_windowing *windowing = job->windowing;
    const uint32_t size = windowing->fft_size;
    ef_value *values = job->spectrum->values;
    for (uint32_t channel = 0; channel < job->stream->channels; channel++) {
        ef_walk next_frame = ef_walk_channel(job->stream, channel);
        for (uint32_t frame = 0; frame < ef_mel_frames(windowing); frame++) {
            ef_walk walk = next_frame;
            for (uint32_t i = 0; i < size; i++) {
                if (i == size / 2) next_frame = walk;
                values[i].real = ef_walk_on(&walk);
            }
            const float unit = ef_centre(values, size).unit;
            ef_spectrum_apply_hann(job->spectrum);
            ef_spectrum_transform(job->spectrum, size);
            put_bands(job, frame * windowing->last_axis + channel * windowing->bands, unit);
        }
    }
}
