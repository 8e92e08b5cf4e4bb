/* A signal in fixed point, and its power spectrum.
 *
 * An ESP32-C3 has no floating-point unit, and takes some seventy instructions for each operation
 * on floats. So a signal becomes 30-bit integers on a scale of its own, which is also more exact.
 */
#pragma once

#include "core/arena.h"
#include "core/status.h"

#define EF_FIXED_BITS 30

typedef union {
    float real;
    int32_t fixed;
} ef_value;

typedef struct {
    ef_value *values; /* The signal, and after `ef_spectrum_transform` its spectrum. */
    uint32_t size;    /* Of the FFT: a power of two from 8, or 0 if there is none. */
    int32_t *cosines; /* A quarter of a wave of `size` steps, with both ends. */
} ef_spectrum;

typedef struct {
    float least, greatest, mean;
    float unit; /* The real size of 1 in fixed point. */
} ef_centring;

/* Takes 4 bytes for each of `values`, which is at least `size`, and then `size` + 4 bytes. */
ef_status ef_spectrum_start(ef_spectrum *spectrum, ef_arena *arena, uint32_t values, uint32_t size);

/* Finite real values become fixed ones with a mean of 0, within 2 to the EF_FIXED_BITS. */
ef_centring ef_centre(ef_value *values, uint32_t count);

void ef_spectrum_apply_hann(const ef_spectrum *spectrum);

/* Of the first `count` fixed values, with zeros after them. */
void ef_spectrum_transform(const ef_spectrum *spectrum, uint32_t count);

/* The square of |X(bin)| / size, in fixed units, for a bin from 1 to size / 2. */
float ef_spectrum_power(const ef_spectrum *spectrum, uint32_t bin);
