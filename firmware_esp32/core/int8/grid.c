/* Operators that walk a grid: arithmetic with broadcasting, and copies that move elements. */
#include <string.h>

#include "core/int8/loader.h"

/* Field numbers in the options. */
enum { ARITHMETIC_ACTIVATION };
enum { CONCATENATION_AXIS, CONCATENATION_ACTIVATION };

/* A sum's terms are scaled up by this many bits, so that rescaling them loses nothing. */
#define HEADROOM_BITS 20

/* An axis of length 1 gets stride 0, which broadcasts it. */
static void strides_of(const ef_tensor *tensor, int32_t strides[EF_RANK]) {
    for (int32_t axis = EF_RANK - 1, stride = 1; axis >= 0; stride *= tensor->dims[axis--]) {
        strides[axis] = tensor->dims[axis] == 1 ? 0 : stride;
    }
}

static bool arithmetic_factors(uint32_t code, float first, float second, float output,
                               ef_factor factors[3]) {
    if (code == EF_MUL) {
        return ef_factor_from((double)first * (double)second / (double)output, &factors[2]);
    }
    const double common = 2 * (double)(first > second ? first : second);
    const double reals[] = {(double)first / common, (double)second / common,
                            common / ((1 << HEADROOM_BITS) * (double)output)};
    for (int i = 0; i < 3; i++) {
        /* The reference divides in single precision for SUB, and in double for ADD. */
        if (!(reals[i] < 1)) return false;
        ef_factor_from(code == EF_SUB ? (double)(float)reals[i] : reals[i], &factors[i]);
    }
    return true;
}

ef_status ef_load_arithmetic(ef_loader *loader) {
    const uint32_t code = loader->op.code;
    const ef_tensor *first = &loader->first, *output = &loader->output;
    ef_tensor second;
    ef_step *step;
    const ef_step_kind kind = code == EF_ADD   ? EF_STEP_ADD
                              : code == EF_SUB ? EF_STEP_SUBTRACT
                                               : EF_STEP_MULTIPLY;
    EF_TRY(ef_add_step(loader, kind, 0, (uint64_t)output->count, &step));
    EF_TRY(ef_operand(loader, ef_input_index(loader, 1), &second, &step->second));
    for (int axis = 0; axis < EF_RANK; axis++) {
        const int32_t a = first->dims[axis], b = second.dims[axis];
        EF_REQUIRE((a == b || a == 1 || b == 1) && output->dims[axis] == (a > b ? a : b));
        step->grid.dims[axis] = output->dims[axis];
    }
    strides_of(first, step->grid.first_strides);
    strides_of(&second, step->grid.second_strides);
    step->second_zero = (int8_t)second.zero_point;
    EF_REQUIRE(
        arithmetic_factors(code, first->scale, second.scale, output->scale, step->grid.factors));
    return ef_fuse_activation(loader, ARITHMETIC_ACTIVATION, step);
}

/* Append a copy of the first input to the corner of the output that starts at `corner`. */
static ef_status add_copy(ef_loader *loader, const int32_t corner[EF_RANK], ef_step **step) {
    EF_TRY(ef_add_step(loader, EF_STEP_COPY, 0, (uint64_t)loader->first.count, step));
    ef_grid *grid = &(*step)->grid;
    memcpy(grid->dims, loader->first.dims, sizeof grid->dims);
    strides_of(&loader->first, grid->first_strides);
    strides_of(&loader->output, grid->second_strides);
    for (int axis = 0; axis < EF_RANK; axis++) {
        EF_REQUIRE(corner[axis] >= 0);
        EF_REQUIRE(corner[axis] <= loader->output.dims[axis] - grid->dims[axis]);
        grid->start += (uint32_t)(corner[axis] * grid->second_strides[axis]);
    }
    return EF_OK;
}

ef_status ef_load_concatenation(ef_loader *loader) {
    const ef_tensor *output = &loader->output;
    int32_t axis = ef_option(loader, CONCATENATION_AXIS, 4, 0);
    EF_REQUIRE(axis >= -output->rank && axis < output->rank);
    EF_REQUIRE(ef_option(loader, CONCATENATION_ACTIVATION, 1, 0) == 0);
    axis += axis < 0 ? EF_RANK : EF_RANK - output->rank;
    int32_t corner[EF_RANK] = {0}, copied = 0;
    for (uint32_t i = 0; i < loader->op.inputs.count; i++) {
        ef_step *step;
        EF_TRY(ef_operand(loader, ef_input_index(loader, i), &loader->first, &loader->first_at));
        EF_REQUIRE(ef_same_quantization(&loader->first, output));
        EF_TRY(add_copy(loader, corner, &step));
        corner[axis] += loader->first.dims[axis];
        copied += loader->first.count;
    }
    EF_REQUIRE(copied == output->count);
    return EF_OK;
}

ef_status ef_load_pad(ef_loader *loader) {
    const int32_t rank = loader->first.rank;
    ef_tensor amounts;
    EF_TRY(ef_constant(loader, 1, EF_INT32, &amounts));
    EF_REQUIRE(amounts.count == 2 * rank && loader->output.rank == rank);
    int32_t corner[EF_RANK] = {0};
    for (int32_t i = 0, axis = EF_RANK - rank; i < rank; i++, axis++) {
        const int32_t after = ef_int32_at(loader, &amounts, 2 * i + 1);
        corner[axis] = ef_int32_at(loader, &amounts, 2 * i);
        const int32_t growth = loader->output.dims[axis] - loader->first.dims[axis];
        EF_REQUIRE((int64_t)corner[axis] + after == growth);
    }
    ef_step *step;
    EF_TRY(add_copy(loader, corner, &step));
    step->grid.fill_bytes = (uint32_t)loader->output.count;
    return EF_OK;
}

/* Append a copy that writes the whole output in order, and reads the input as the caller sets. */
static ef_status add_gather(ef_loader *loader, ef_step **step) {
    EF_REQUIRE(loader->output.rank == loader->first.rank);
    EF_TRY(ef_add_step(loader, EF_STEP_COPY, 0, (uint64_t)loader->output.count, step));
    memcpy((*step)->grid.dims, loader->output.dims, sizeof loader->output.dims);
    strides_of(&loader->output, (*step)->grid.second_strides);
    return EF_OK;
}

ef_status ef_load_slice(ef_loader *loader) {
    const int32_t rank = loader->first.rank;
    ef_tensor starts, sizes;
    ef_step *step;
    EF_TRY(ef_constant(loader, 1, EF_INT32, &starts));
    EF_TRY(ef_constant(loader, 2, EF_INT32, &sizes));
    EF_REQUIRE(starts.count == rank && sizes.count == rank);
    EF_TRY(add_gather(loader, &step));
    strides_of(&loader->first, step->grid.first_strides);
    for (int32_t i = 0, axis = EF_RANK - rank; i < rank; i++, axis++) {
        const int32_t start = ef_int32_at(loader, &starts, i),
                      size = ef_int32_at(loader, &sizes, i);
        const int32_t taken = loader->output.dims[axis], latest = loader->first.dims[axis] - taken;
        EF_REQUIRE(start >= 0 && start <= latest && (size == -1 ? start == latest : size == taken));
        step->first += (uint32_t)(start * step->grid.first_strides[axis]);
    }
    return EF_OK;
}

ef_status ef_load_transpose(ef_loader *loader) {
    const int32_t rank = loader->first.rank, unused = EF_RANK - rank;
    ef_tensor order;
    ef_step *step;
    EF_TRY(ef_constant(loader, 1, EF_INT32, &order));
    EF_REQUIRE(order.count == rank);
    EF_TRY(add_gather(loader, &step));
    int32_t strides[EF_RANK];
    strides_of(&loader->first, strides);
    unsigned taken = 0;
    for (int32_t i = 0; i < rank; i++) {
        const int32_t source = ef_int32_at(loader, &order, i);
        EF_REQUIRE(source >= 0 && source < rank && !(taken & 1u << source));
        EF_REQUIRE(loader->output.dims[unused + i] == loader->first.dims[unused + source]);
        taken |= 1u << source;
        step->grid.first_strides[unused + i] = strides[unused + source];
    }
    return EF_OK;
}

static int8_t combine(const ef_step *step, int32_t first, int32_t second) {
    const ef_factor *factors = step->grid.factors;
    first -= step->first_zero;
    second -= step->second_zero;
    if (step->kind == EF_STEP_MULTIPLY) return ef_to_output(step, first * second, factors[2]);
    first = ef_scale(first * (1 << HEADROOM_BITS), factors[0]);
    second = ef_scale(second * (1 << HEADROOM_BITS), factors[1]);
    const int32_t sum = step->kind == EF_STEP_ADD ? first + second : first - second;
    return ef_to_output(step, sum, factors[2]);
}

void ef_run_grid(const ef_step *step, const ef_operands *at) {
    const ef_grid *grid = &step->grid;
    const int32_t *dims = grid->dims, *one = grid->first_strides, *two = grid->second_strides;
    const bool copy = step->kind == EF_STEP_COPY;
    int8_t *output = at->output;
    if (copy) {
        memset(output, step->output_zero, grid->fill_bytes);
        output += grid->start;
    }
    for (int32_t i = 0; i < dims[0]; i++) {
        for (int32_t j = 0; j < dims[1]; j++) {
            for (int32_t k = 0; k < dims[2]; k++) {
                int32_t first = i * one[0] + j * one[1] + k * one[2];
                int32_t second = i * two[0] + j * two[1] + k * two[2];
                for (int32_t n = dims[3]; n; n--, first += one[3], second += two[3]) {
                    if (copy) {
                        output[second] = at->first[first];
                    } else {
                        *output++ = combine(step, at->first[first], at->second[second]);
                    }
                }
            }
        }
    }
}
