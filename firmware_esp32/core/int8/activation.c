/* Functions of one element. An int8 has 256 values, so each becomes a table when it loads. */
#include "core/int8/loader.h"

enum { LEAKY_RELU_ALPHA };

/* The sigmoid curves take their input in Q4. */
#define CURVE_BITS 4

/* Each function gives its result for x, an input less its zero point, as an output level. */
typedef struct {
    ef_factor main, other;
    int32_t output_zero;
} curve;

static int32_t linear(const curve *c, int32_t x) {
    return ef_wrapping_add(ef_scale(x, x >= 0 ? c->main : c->other), c->output_zero);
}

static bool saturates(const curve *c, int32_t x) {
    return (x < 0 ? -x : x) >= (15 << (31 - CURVE_BITS)) >> c->main.exponent;
}

static int32_t logistic(const curve *c, int32_t x) {
    if (saturates(c, x)) return x > 0 ? INT8_MAX : INT8_MIN;
    const int32_t q = ef_scale(x, c->main);
    if (q == 0) return 0;
    const int32_t upper =
        ef_shift_left(ef_two_over_one_plus(ef_exp(q > 0 ? -q : q, CURVE_BITS)), 1);
    return ef_shift_right(q > 0 ? upper : INT32_MAX - upper, 31 - 8) + INT8_MIN;
}

static int32_t hyperbolic_tangent(const curve *c, int32_t x) {
    if (saturates(c, x)) return x > 0 ? INT8_MAX : INT8_MIN;
    const int32_t q = ef_scale(x, c->main);
    if (q == 0) return 0;
    /* tanh |x| = 2 / (1 + e^-2|x|) - 1, and reading a Q4 as a Q5 doubles it. */
    const int32_t ratio = ef_two_over_one_plus(ef_exp(q > 0 ? -q : q, CURVE_BITS + 1));
    const int32_t upper = ef_shift_left(ratio - (1 << 29), 2);
    return ef_shift_right(q > 0 ? upper : -upper, 31 - 7);
}

/* The reference computes hard swish in 16 bits. */
static int32_t multiply_16(int32_t value, ef_factor factor) {
    const int32_t mantissa = ef_clamp((factor.mantissa / 32768 + 1) / 2, 0, INT16_MAX);
    return (value * mantissa + (1 << 14)) >> 15;
}

static int32_t shift_left_16(int32_t value, int32_t bits) {
    return ef_clamp(ef_shift_left(value, bits), INT16_MIN, INT16_MAX);
}

static int32_t hard_swish(const curve *c, int32_t x) {
    const int32_t fine = x * 128, exponent = c->other.exponent;
    const int32_t ramp =
        exponent > 0 ? shift_left_16(multiply_16(shift_left_16(fine, exponent - 1), c->other), 1)
                     : ef_shift_right(multiply_16(fine, c->other), -exponent);
    const int32_t product = ((ramp + 32768) >> 1) * multiply_16(fine, c->main) / 32768;
    return ef_shift_right(product, -c->main.exponent) + c->output_zero;
}

typedef int32_t (*curve_function)(const curve *c, int32_t x);

/* The reference's mix of single and double precision decides the last bit, so it is kept. */
static ef_status choose_curve(ef_loader *loader, curve *c, curve_function *function) {
    const float input = loader->first.scale, output = loader->output.scale;
    *function = linear;
    switch (loader->op.code) {
    case EF_QUANTIZE:
        EF_REQUIRE(ef_factor_from((double)input / (double)output, &c->main));
        c->other = c->main;
        return EF_OK;
    case EF_RELU6:
        /* The reference does not rescale here, and would be wrong if it had to. */
        EF_REQUIRE(ef_same_quantization(&loader->first, &loader->output));
        __attribute__((fallthrough));
    case EF_RELU: EF_REQUIRE(ef_factor_from((double)(input / output), &c->main)); return EF_OK;
    case EF_LEAKY_RELU: {
        const float slope = input * ef_float_option(loader, LEAKY_RELU_ALPHA) / output;
        EF_REQUIRE(ef_factor_from((double)(input / output), &c->main));
        EF_REQUIRE(ef_factor_from((double)slope, &c->other));
        return EF_OK;
    }
    case EF_HARD_SWISH:
        *function = hard_swish;
        EF_REQUIRE(ef_factor_from((double)(input / 128 / output), &c->main));
        EF_REQUIRE(ef_factor_from((double)(input / 128 / (3.0f / 32768)), &c->other));
        EF_REQUIRE(c->main.exponent <= 0);
        return EF_OK;
    default: {
        const bool is_tanh = loader->op.code == EF_TANH;
        *function = is_tanh ? hyperbolic_tangent : logistic;
        EF_REQUIRE(output == (is_tanh ? 1.0f / 128 : 1.0f / 256));
        EF_REQUIRE(c->output_zero == (is_tanh ? 0 : INT8_MIN));
        EF_REQUIRE(ef_factor_from((double)input * (1 << (31 - CURVE_BITS)), &c->main));
        EF_REQUIRE(c->main.exponent > 0);
        return EF_OK;
    }
    }
}

ef_status ef_load_activation(ef_loader *loader) {
    EF_REQUIRE(ef_same_shape(&loader->first, &loader->output));
    curve c = {.output_zero = loader->output.zero_point};
    curve_function function;
    ef_step *step;
    EF_TRY(choose_curve(loader, &c, &function));
    EF_TRY(ef_add_step(loader, EF_STEP_LOOK_UP, 256, (uint64_t)loader->first.count, &step));
    step->lanes.length = loader->first.count;
    const int32_t top = loader->op.code == EF_RELU6 ? ef_quantize(&loader->output, 6) : INT8_MAX;
    int8_t *table = (int8_t *)(step + 1);
    for (int32_t level = INT8_MIN; level <= INT8_MAX; level++) {
        *table++ = (int8_t)ef_clamp(function(&c, level - loader->first.zero_point), INT8_MIN, top);
    }
    return EF_OK;
}

void ef_run_look_up(const ef_step *step, const ef_operands *at) {
    const int8_t *table = (const int8_t *)(step + 1) - INT8_MIN;
    for (int32_t i = 0; i < step->lanes.length; i++) at->output[i] = table[at->first[i]];
}
