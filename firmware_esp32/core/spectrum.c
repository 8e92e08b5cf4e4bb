#include "core/spectrum.h"

#include <math.h>

#define ONE (1 << EF_FIXED_BITS)
#define PI 3.14159265358979323846
#define LEAST_EXPONENT (-30) /* The square of a smaller signal's unit would not be a float. */

ef_status ef_spectrum_start(ef_spectrum *spectrum, ef_arena *arena, uint32_t values,
                            uint32_t size) {
    *spectrum = (ef_spectrum){.values = ef_arena_take(arena, 4 * (uint64_t)values), .size = size};
    spectrum->cosines = ef_arena_take(arena, size + 4);
    if (!spectrum->values || !spectrum->cosines) return EF_ARENA_TOO_SMALL;
    for (uint32_t i = 0; i < size / 4; i++) {
        spectrum->cosines[i] = (int32_t)(cos(2 * PI * i / size) * ONE + 0.5);
    }
    return EF_OK;
}

ef_centring ef_centre(ef_value *values, uint32_t count) {
    const float first = values[0].real;
    float least = first, greatest = first;
    for (uint32_t i = 1; i < count; i++) {
        if (values[i].real < least) least = values[i].real;
        if (values[i].real > greatest) greatest = values[i].real;
    }
    int exponent;
    frexpf(fmaxf(greatest - first, first - least), &exponent);
    if (exponent < LEAST_EXPONENT) exponent = LEAST_EXPONENT;
    const float gain = ldexpf(1, EF_FIXED_BITS - 1 - exponent), unit = 1 / gain;
    int64_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += values[i].fixed = (int32_t)((values[i].real - first) * gain);
    }
    const int32_t mean = (int32_t)(sum / count);
    for (uint32_t i = 0; i < count; i++) values[i].fixed -= mean;
    return (ef_centring){least, greatest, first + (float)mean * unit, unit};
}

/* Of an angle of up to half a wave, in its `size` steps. */
static int32_t cosine(const ef_spectrum *spectrum, uint32_t angle) {
    const uint32_t half = spectrum->size / 2;
    return angle <= half / 2 ? spectrum->cosines[angle] : -spectrum->cosines[half - angle];
}

static int32_t sine(const ef_spectrum *spectrum, uint32_t angle) {
    const uint32_t quarter = spectrum->size / 4;
    return spectrum->cosines[angle <= quarter ? quarter - angle : angle - quarter];
}

void ef_spectrum_apply_hann(const ef_spectrum *spectrum) {
    for (uint32_t i = 0, size = spectrum->size; i < size; i++) {
        const int32_t weight = ONE / 2 - cosine(spectrum, i <= size / 2 ? i : size - i) / 2;
        int32_t *value = &spectrum->values[i].fixed;
        *value = (int32_t)((int64_t)*value * weight >> EF_FIXED_BITS);
    }
}

typedef struct {
    int32_t re, im;
} point;

static point point_at(const ef_value *values, uint32_t index) {
    return (point){values[2 * index].fixed, values[2 * index + 1].fixed};
}

static void set_point(ef_value *values, uint32_t index, point value) {
    values[2 * index].fixed = value.re;
    values[2 * index + 1].fixed = value.im;
}

/* Half of `a` times (c - i s). */
static point half_turned(point a, int32_t c, int32_t s) {
    return (point){(int32_t)(((int64_t)a.re * c + (int64_t)a.im * s) >> (EF_FIXED_BITS + 1)),
                   (int32_t)(((int64_t)a.im * c - (int64_t)a.re * s) >> (EF_FIXED_BITS + 1))};
}

static void reverse_bits(ef_value *values, uint32_t points) {
    for (uint32_t i = 1, mirrored = 0; i < points; i++) {
        uint32_t bit = points / 2;
        for (; mirrored & bit; bit /= 2) mirrored ^= bit;
        mirrored |= bit;
        if (i >= mirrored) continue;
        const point own = point_at(values, i);
        set_point(values, i, point_at(values, mirrored));
        set_point(values, mirrored, own);
    }
}

/* Each pair of values is one point of a complex FFT of half the size. Every stage halves its
 * results, so that none can overflow. */
void ef_spectrum_transform(const ef_spectrum *spectrum, uint32_t count) {
    ef_value *values = spectrum->values;
    const uint32_t points = spectrum->size / 2;
    for (uint32_t i = count; i < spectrum->size; i++) values[i].fixed = 0;
    reverse_bits(values, points);
    for (uint32_t reach = 1; reach < points; reach *= 2) {
        for (uint32_t first = 0; first < reach; first++) {
            const uint32_t angle = first * (points / reach);
            const int32_t c = cosine(spectrum, angle), s = sine(spectrum, angle);
            for (uint32_t i = first; i < points; i += 2 * reach) {
                const point a = point_at(values, i);
                const point b = half_turned(point_at(values, i + reach), c, s);
                set_point(values, i, (point){(a.re >> 1) + b.re, (a.im >> 1) + b.im});
                set_point(values, i + reach, (point){(a.re >> 1) - b.re, (a.im >> 1) - b.im});
            }
        }
    }
}

/* The spectra of the even and the odd values are told apart by their symmetry, and then joined. */
float ef_spectrum_power(const ef_spectrum *spectrum, uint32_t bin) {
    const uint32_t points = spectrum->size / 2;
    const point a = point_at(spectrum->values, bin == points ? 0 : bin);
    const point b = point_at(spectrum->values, points - bin);
    const point odd = {(a.im >> 1) + (b.im >> 1), (b.re >> 1) - (a.re >> 1)};
    const point turned = half_turned(odd, cosine(spectrum, bin), sine(spectrum, bin));
    const float re = (float)((a.re >> 2) + (b.re >> 2) + turned.re);
    const float im = (float)((a.im >> 2) - (b.im >> 2) + turned.im);
    return re * re + im * im;
}
