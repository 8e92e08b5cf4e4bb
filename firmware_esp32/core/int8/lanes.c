/* Operators that work along one run of axes: mean, maximum and softmax. */
#include "core/int8/loader.h"

enum { SOFTMAX_BETA };

/* Softmax takes differences in Q5 and sums their exponentials in Q12. */
#define DIFFERENCE_BITS 5
#define SUM_BITS 12
/* A larger sum would need a shift of over 31 bits, at which the reference stops. */
#define MAX_SOFTMAX_LENGTH 511

static ef_status find_lanes(ef_loader *loader, ef_lanes *lanes) {
    const ef_tensor *input = &loader->first;
    ef_tensor axes;
    EF_TRY(ef_constant(loader, 1, EF_INT32, &axes));
    EF_REQUIRE(axes.count <= EF_RANK);
    bool reduced[EF_RANK] = {false};
    for (int32_t i = 0; i < axes.count; i++) {
        const int32_t axis = ef_int32_at(loader, &axes, i);
        EF_REQUIRE(axis >= -input->rank && axis < input->rank);
        reduced[axis + (axis < 0 ? EF_RANK : EF_RANK - input->rank)] = true;
    }
    lanes->outer = lanes->length = lanes->inner = 1;
    for (int axis = 0; axis < EF_RANK; axis++) {
        if (reduced[axis]) {
            EF_REQUIRE(lanes->inner == 1 || input->dims[axis] == 1);
            lanes->length *= input->dims[axis];
        } else {
            *(lanes->length == 1 ? &lanes->outer : &lanes->inner) *= input->dims[axis];
        }
    }
    EF_REQUIRE(loader->output.count == lanes->outer * lanes->inner);
    return EF_OK;
}

ef_status ef_load_reduce(ef_loader *loader) {
    const bool mean = loader->op.code == EF_MEAN;
    ef_step *step;
    EF_TRY(ef_add_step(loader, mean ? EF_STEP_MEAN : EF_STEP_MAX, 0, (uint64_t)loader->first.count,
                       &step));
    EF_TRY(find_lanes(loader, &step->lanes));
    if (!mean) {
        EF_REQUIRE(ef_same_quantization(&loader->first, &loader->output));
        return EF_OK;
    }
    /* Dividing by the length is part of the factor, with as many bits as it can keep. */
    ef_factor *factor = &step->lanes.factor;
    EF_REQUIRE(ef_factor_from((double)loader->first.scale / (double)loader->output.scale, factor));
    int32_t bits = 31 - __builtin_clz((unsigned)step->lanes.length);
    if (bits > 31 + factor->exponent) bits = 31 + factor->exponent;
    factor->mantissa = (int32_t)(((int64_t)factor->mantissa << bits) / step->lanes.length);
    factor->exponent -= bits;
    return EF_OK;
}

void ef_run_reduce(const ef_step *step, const ef_operands *at) {
    const ef_lanes *lanes = &step->lanes;
    int8_t *output = at->output;
    for (int32_t outer = 0; outer < lanes->outer; outer++) {
        for (int32_t inner = 0; inner < lanes->inner; inner++) {
            const int8_t *lane = at->first + outer * lanes->length * lanes->inner + inner;
            int32_t sum = 0;
            int8_t greatest = INT8_MIN;
            for (int32_t i = 0; i < lanes->length; i++) {
                const int8_t value = lane[i * lanes->inner];
                sum = ef_wrapping_add(sum, value - step->first_zero);
                if (value > greatest) greatest = value;
            }
            *output++ =
                step->kind == EF_STEP_MAX ? greatest : ef_to_output(step, sum, lanes->factor);
        }
    }
}

ef_status ef_load_softmax(ef_loader *loader) {
    const ef_tensor *input = &loader->first, *output = &loader->output;
    EF_REQUIRE(ef_same_shape(input, output) && input->dims[EF_RANK - 1] <= MAX_SOFTMAX_LENGTH);
    EF_REQUIRE(output->scale == 1.0f / 256 && output->zero_point == INT8_MIN);
    ef_step *step;
    EF_TRY(ef_add_step(loader, EF_STEP_SOFTMAX, 0, (uint64_t)input->count, &step));
    ef_lanes *lanes = &step->lanes;
    lanes->length = input->dims[EF_RANK - 1];
    lanes->outer = input->count / lanes->length;
    const double real = (double)ef_float_option(loader, SOFTMAX_BETA) * (double)input->scale *
                        (1 << (31 - DIFFERENCE_BITS));
    EF_REQUIRE(real > 1 && ef_factor_from(real < INT32_MAX ? real : INT32_MAX, &lanes->factor));
    lanes->least_difference = -((31 << (31 - DIFFERENCE_BITS)) >> lanes->factor.exponent);
    return EF_OK;
}

static int32_t exp_of_difference(const ef_lanes *lanes, int32_t difference) {
    if (difference < lanes->least_difference) return 0;
    return ef_exp(ef_scale(difference, lanes->factor), DIFFERENCE_BITS);
}

void ef_run_softmax(const ef_step *step, const ef_operands *at) {
    const ef_lanes *lanes = &step->lanes;
    for (int32_t outer = 0; outer < lanes->outer; outer++) {
        const int8_t *input = at->first + outer * lanes->length;
        int8_t *output = at->output + outer * lanes->length;
        int32_t greatest = INT8_MIN, sum = 0;
        for (int32_t i = 0; i < lanes->length; i++) {
            if (input[i] > greatest) greatest = input[i];
        }
        for (int32_t i = 0; i < lanes->length; i++) {
            sum += ef_shift_right(exp_of_difference(lanes, input[i] - greatest), SUM_BITS);
        }
        /* The sum is (1 + fraction) 2^power, and the output has 8 fraction bits. */
        const int32_t zeros = __builtin_clz((unsigned)sum), power = SUM_BITS - zeros;
        const int32_t fraction = (int32_t)(((uint32_t)sum << zeros) & INT32_MAX);
        const int32_t inverse = ef_shift_left(ef_two_over_one_plus(fraction), 1);
        for (int32_t i = 0; i < lanes->length; i++) {
            const int32_t share =
                ef_multiply(inverse, exp_of_difference(lanes, input[i] - greatest));
            const int32_t level = ef_shift_right(share, power + 31 - 8) + INT8_MIN;
            output[i] = (int8_t)ef_clamp(level, INT8_MIN, INT8_MAX);
        }
    }
}
