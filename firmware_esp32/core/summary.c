/* `--features summary`. docs/streams.md lists the features. */
#include "core/features.h"

#define KURTOSIS_FLOOR 0.1f
#define SPARE_BITS 16 /* A sum over the longest window needs them. */

enum { MEAN, SLOPE, LATEST, VARIANCE, LEAST, GREATEST, SKEW, KURTOSIS, PEAKEDNESS, CENTROID };
_Static_assert(LEAST == EF_LEVEL_FEATURES && CENTROID + 1 == EF_SHAPE_FEATURES, "as in a bundle");

typedef struct {
    float mean, variance;
} spread;

/* Of a centred signal. Each power is shifted down by SPARE_BITS from twice the fixed bits. */
typedef struct {
    int64_t squares, cubes, fourths, timed, latest;
} sums;

static sums sums_of(const ef_value *values, uint32_t count, uint32_t latest_count) {
    sums found = {0};
    for (uint32_t i = 0; i < count; i++) {
        const int32_t value = values[i].fixed;
        const int64_t wide = (int64_t)value * value;
        const int32_t square = (int32_t)(wide >> EF_FIXED_BITS);
        found.squares += wide >> SPARE_BITS;
        found.cubes += (int64_t)square * value >> SPARE_BITS;
        found.fourths += (int64_t)square * square >> SPARE_BITS;
        found.timed += (int64_t)value * ((int32_t)(2 * i + 1) - (int32_t)count);
        if (i >= count - latest_count) found.latest += value;
    }
    return found;
}

static void put_spectrum(const ef_extraction *job, uint32_t first, float unit) {
    const ef_windowing *windowing = job->windowing;
    const uint32_t bins = windowing->fft_size / 2;
    const float to_real = unit * unit * (float)windowing->fft_size / (float)windowing->window;
    float total = 0, squares = 0, weighted = 0;
    ef_spectrum_transform(job->spectrum, windowing->window);
    for (uint32_t band = 0, bin = 1; band < windowing->bands; band++) {
        const float end = ef_f32(windowing->edges + 4 * (band + 1));
        float own = 0;
        for (float place; bin <= bins && (place = (float)bin) < end; bin++) {
            const float power = ef_spectrum_power(job->spectrum, bin);
            own += power;
            squares += power * power;
            weighted += power * place;
        }
        total += own;
        ef_put_feature(job, first + EF_SHAPE_FEATURES + band, logf(own * to_real + EF_POWER_FLOOR));
    }
    const float to_share = to_real / (total * to_real + EF_POWER_FLOOR);
    ef_put_feature(job, first + PEAKEDNESS, sqrtf(squares) * to_share);
    ef_put_feature(job, first + CENTROID, weighted * to_share / (float)bins);
}

/* The signal is `level` plus the spectrum's real values. */
static spread put_signal(const ef_extraction *job, uint32_t signal, float level) {
    const uint32_t count = job->windowing->window, latest_count = count < 4 ? 1 : count / 4;
    const uint32_t first = signal * ef_signal_features(job->windowing);
    const ef_centring centring = ef_centre(job->spectrum->values, count);
    const sums sum = sums_of(job->spectrum->values, count, latest_count);
    const float n = (float)count, unit = centring.unit, full = ldexpf(unit, EF_FIXED_BITS);
    const float to_moment = ldexpf(1, SPARE_BITS - 2 * EF_FIXED_BITS) / n;
    const float variance = (float)sum.squares * to_moment * full * full + EF_POWER_FLOOR;
    const float latest = centring.mean + (float)sum.latest * unit / (float)latest_count;
    ef_put_feature(job, first + MEAN, level + centring.mean);
    ef_put_feature(job, first + SLOPE, 6 * (float)sum.timed * unit / (n * n - 1));
    ef_put_feature(job, first + LATEST, level + latest);
    ef_put_feature(job, first + VARIANCE, logf(variance));
    if (job->windowing->bands) {
        const float ratio = full * full / variance;
        const float kurtosis = (float)sum.fourths * to_moment * ratio * ratio;
        ef_put_feature(job, first + LEAST, level + centring.least);
        ef_put_feature(job, first + GREATEST, level + centring.greatest);
        ef_put_feature(job, first + SKEW, (float)sum.cubes * to_moment * ratio * sqrtf(ratio));
        ef_put_feature(job, first + KURTOSIS, logf(kurtosis + KURTOSIS_FLOOR));
        put_spectrum(job, first, unit);
    }
    return (spread){centring.mean, variance};
}

/* The vector is o + d, where the offset o may dwarf the movement d. So that floats do not lose the
 * movement, the signal is |o| plus the excess |o + d| - |o| = d (2 o + d) / (|o + d| + |o|). */
static void put_vector(const ef_extraction *job, uint32_t vector, const spread axes[3]) {
    const ef_windowing *windowing = job->windowing;
    ef_walk walks[3];
    float gains[3], offsets[3], products[3] = {0}, level = 0;
    for (uint32_t axis = 0, channel = 3 * vector; axis < 3; axis++, channel++) {
        walks[axis] = ef_walk_channel(job->stream, channel);
        gains[axis] = ef_f32(windowing->gains + 4 * channel);
        offsets[axis] = ef_f32(windowing->offsets + 4 * channel);
        level += offsets[axis] * offsets[axis];
    }
    level = sqrtf(level);
    for (uint32_t i = 0; i < windowing->window; i++) {
        float centred[3], square = 0, excess = 0;
        for (uint32_t axis = 0; axis < 3; axis++) {
            const float value = ef_walk_on(&walks[axis]);
            const float movement = value * gains[axis], whole = movement + offsets[axis];
            centred[axis] = value - axes[axis].mean;
            square += whole * whole;
            excess += movement * (whole + offsets[axis]);
        }
        for (uint32_t axis = 0; axis < 3; axis++) {
            products[axis] += centred[axis] * centred[(axis + 1) % 3];
        }
        const float lengths = sqrtf(square) + level;
        job->spectrum->values[i].real = lengths > 0 ? excess / lengths : 0;
    }
    put_signal(job, job->stream->channels + vector, level);
    const uint32_t signals = job->stream->channels + windowing->vectors;
    const uint32_t first = signals * ef_signal_features(windowing) + 3 * vector;
    for (uint32_t axis = 0; axis < 3; axis++) {
        const float deviations = sqrtf(axes[axis].variance * axes[(axis + 1) % 3].variance);
        ef_put_feature(job, first + axis, products[axis] / (float)windowing->window / deviations);
    }
}

void ef_extract_summary(const ef_extraction *job) {
    spread axes[3];
    for (uint32_t channel = 0; channel < job->stream->channels; channel++) {
        ef_walk walk = ef_walk_channel(job->stream, channel);
        for (uint32_t i = 0; i < job->windowing->window; i++) {
            job->spectrum->values[i].real = ef_walk_on(&walk);
        }
        axes[channel % 3] = put_signal(job, channel, 0);
        if (channel % 3 == 2 && channel / 3 < job->windowing->vectors) {
            put_vector(job, channel / 3, axes);
        }
    }
}
