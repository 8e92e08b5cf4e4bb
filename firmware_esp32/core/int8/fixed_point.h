/* Integer arithmetic that rounds where TensorFlow Lite Micro's reference kernels do.
 *
 * The method is that of Jacob et al. 2018, "Quantization and training of neural networks for
 * efficient integer-arithmetic-only inference". Qn is an int32 with n integer bits and 31 - n
 * fraction bits. Sums wrap as they do there, but through unsigned types, which C defines.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The real number `mantissa` * 2^(`exponent` - 31), never negative. */
typedef struct {
    int32_t mantissa;
    int32_t exponent;
} ef_factor;

/* False if `real` is negative, not a number, or 2^31 or more. */
bool ef_factor_from(double real, ef_factor *factor);

static inline int32_t ef_wrapping_add(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a + (uint32_t)b);
}

static inline int32_t ef_clamp(int32_t value, int32_t least, int32_t greatest) {
    return value < least ? least : value > greatest ? greatest : value;
}

/* a * b / 2^31, halves rounded up. Callers never pass INT32_MIN twice. */
static inline int32_t ef_multiply(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

/* value / 2^bits, halves rounded away from zero. */
static inline int32_t ef_shift_right(int32_t value, int32_t bits) {
    const int32_t mask = (int32_t)((1u << bits) - 1);
    return (value >> bits) + ((value & mask) > (mask >> 1) + (value < 0));
}

static inline int32_t ef_scale(int32_t value, ef_factor factor) {
    if (factor.exponent > 0) {
        return ef_multiply((int32_t)((uint32_t)value << factor.exponent), factor.mantissa);
    }
    return ef_shift_right(ef_multiply(value, factor.mantissa), -factor.exponent);
}

/* value * 2^bits, held within int32. */
int32_t ef_shift_left(int32_t value, int32_t bits);

/* e^x in Q0, for x <= 0 in Q`integer_bits`, which is at most 5. */
int32_t ef_exp(int32_t x, int32_t integer_bits);

/* 2 / (1 + x) in Q2, for 0 <= x < 1 in Q0. */
int32_t ef_two_over_one_plus(int32_t x);
