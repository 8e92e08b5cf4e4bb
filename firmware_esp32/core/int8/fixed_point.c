#include "core/int8/fixed_point.h"

#include <math.h>

bool ef_factor_from(double real, ef_factor *factor) {
    if (!(real >= 0 && real <= INT32_MAX)) return false;
    int exponent;
    uint32_t mantissa = (uint32_t)(frexp(real, &exponent) * 0x1p31 + 0.5);
    if (mantissa > INT32_MAX) {
        mantissa /= 2;
        exponent++;
    }
    *factor = exponent < -31 ? (ef_factor){0, 0} : (ef_factor){(int32_t)mantissa, exponent};
    return true;
}

int32_t ef_shift_left(int32_t value, int32_t bits) {
    if (value > INT32_MAX >> bits) return INT32_MAX;
    if (value < INT32_MIN >> bits) return INT32_MIN;
    return (int32_t)((uint32_t)value << bits);
}

/* e^x for -1/4 <= x < 0, both in Q0: Taylor's series to the fourth power, about -1/8. */
static int32_t exp_of_remainder(int32_t x) {
    const int32_t exp_of_centre = 1895147668, third = 715827883;
    const int32_t d = x + (1 << 28);
    const int32_t d2 = ef_multiply(d, d);
    const int32_t d3_and_d4 = ef_multiply(d2, d) + ef_shift_right(ef_multiply(d2, d2), 2);
    const int32_t series = d + ef_shift_right(ef_multiply(d3_and_d4, third) + d2, 1);
    return ef_wrapping_add(exp_of_centre, ef_multiply(exp_of_centre, series));
}

int32_t ef_exp(int32_t x, int32_t integer_bits) {
    /* e^-1/4, e^-1/2, e^-1 ... e^-16: one factor for each bit of the whole quarters in -x. */
    static const int32_t powers[] = {1672461947, 1302514674, 790015084, 290630308,
                                     39332535,   720401,     242};
    if (x == 0) return INT32_MAX;
    const int32_t quarter = 1 << (29 - integer_bits);
    const int32_t remainder = (x & (quarter - 1)) - quarter;
    int32_t result = exp_of_remainder(ef_shift_left(remainder, integer_bits));
    const int32_t *power = powers;
    for (int32_t quarters = (remainder - x) / quarter; quarters; quarters >>= 1, power++) {
        if (quarters & 1) result = ef_multiply(result, *power);
    }
    return result;
}

int32_t ef_two_over_one_plus(int32_t x) {
    /* Three steps of Newton's method for 1 / h, from the line 48/17 - 32/17 h. */
    const int32_t h = (1 << 30) + x / 2;
    int32_t inverse = 1515870810 + ef_multiply(h, -1010580540);
    for (int step = 0; step < 3; step++) {
        const int32_t error = (1 << 29) - ef_multiply(h, inverse);
        inverse += ef_shift_left(ef_multiply(inverse, error), 2);
    }
    return inverse;
}
