#include "core/int8/tflite.h"

#include <float.h>

#include "core/bytes.h"

/* Field numbers in the schema's tables. */
enum { MODEL_VERSION = 0, MODEL_CODES = 1, MODEL_GRAPHS = 2, MODEL_BUFFERS = 4 };
enum { GRAPH_TENSORS, GRAPH_INPUTS, GRAPH_OUTPUTS, GRAPH_OPERATORS };
enum { CODE_SHORT = 0, CODE_LONG = 3 };
enum { OPERATOR_CODE = 0, OPERATOR_INPUTS = 1, OPERATOR_OUTPUTS = 2, OPERATOR_OPTIONS = 4 };
enum { TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_QUANTIZATION = 4, TENSOR_SPARSITY = 6 };
enum { QUANTIZATION_SCALES = 2, QUANTIZATION_ZERO_POINTS = 3, QUANTIZATION_AXIS = 6 };
enum { BUFFER_DATA };
enum { SCHEMA_VERSION = 3 };

static ef_status verdict(const ef_tflite *model, bool supported) {
    if (model->file.damaged) return EF_DAMAGED_MODEL;
    return supported ? EF_OK : EF_UNSUPPORTED_MODEL;
}

ef_status ef_tflite_open(ef_tflite *model, const uint8_t *bytes, uint32_t size) {
    if (size < 8 || size > INT32_MAX || memcmp(bytes + 4, "TFL3", 4) != 0) return EF_DAMAGED_MODEL;
    model->file = (ef_flatbuffer){bytes, size, false};
    ef_flatbuffer *file = &model->file;
    const uint32_t root = ef_fb_root(file);
    const ef_vector graphs = ef_fb_vector(file, root, MODEL_GRAPHS, 4);
    const uint32_t graph = ef_fb_table_at(file, graphs, 0);
    const ef_vector inputs = ef_fb_vector(file, graph, GRAPH_INPUTS, 4);
    const ef_vector outputs = ef_fb_vector(file, graph, GRAPH_OUTPUTS, 4);
    model->codes = ef_fb_vector(file, root, MODEL_CODES, 4);
    model->buffers = ef_fb_vector(file, root, MODEL_BUFFERS, 4);
    model->tensors = ef_fb_vector(file, graph, GRAPH_TENSORS, 4);
    model->operators = ef_fb_vector(file, graph, GRAPH_OPERATORS, 4);
    model->input = ef_fb_word_at(file, inputs, 0);
    model->output = ef_fb_word_at(file, outputs, 0);
    const uint32_t version = ef_fb_scalar(file, root, MODEL_VERSION, 4, 0);
    return verdict(model, version == SCHEMA_VERSION && graphs.count == 1 && inputs.count == 1 &&
                              outputs.count == 1 && model->operators.count <= EF_MAX_OPERATORS);
}

ef_status ef_tflite_operator(ef_tflite *model, uint32_t index, ef_operator *op) {
    ef_flatbuffer *file = &model->file;
    const uint32_t table = ef_fb_table_at(file, model->operators, index);
    const uint32_t code =
        ef_fb_table_at(file, model->codes, ef_fb_scalar(file, table, OPERATOR_CODE, 4, 0));
    /* Old files fill only the one-byte code, which stops at 127. */
    const uint32_t short_code = ef_fb_scalar(file, code, CODE_SHORT, 1, 0);
    const uint32_t long_code = ef_fb_scalar(file, code, CODE_LONG, 4, 0);
    const ef_vector outputs = ef_fb_vector(file, table, OPERATOR_OUTPUTS, 4);
    op->code = long_code > short_code ? long_code : short_code;
    op->inputs = ef_fb_vector(file, table, OPERATOR_INPUTS, 4);
    op->output = ef_fb_word_at(file, outputs, 0);
    op->options = ef_fb_table(file, table, OPERATOR_OPTIONS);
    return verdict(model, outputs.count == 1 && op->inputs.count <= EF_MAX_OPERATOR_INPUTS);
}

static bool read_shape(ef_flatbuffer *file, ef_vector shape, ef_tensor *tensor) {
    if (shape.count > EF_RANK) return false;
    tensor->rank = (int32_t)shape.count;
    tensor->count = 1;
    for (int32_t axis = 0; axis < EF_RANK; axis++) {
        const int32_t given = axis - (EF_RANK - tensor->rank);
        const int32_t dim = given < 0 ? 1 : (int32_t)ef_fb_word_at(file, shape, (uint32_t)given);
        if (dim < 1 || dim > EF_MAX_ELEMENTS / tensor->count) return false;
        tensor->dims[axis] = dim;
        tensor->count *= dim;
    }
    return true;
}

static bool read_quantization(ef_tflite *model, uint32_t table, ef_tensor *tensor) {
    ef_flatbuffer *file = &model->file;
    const ef_vector zero_points = ef_fb_vector(file, table, QUANTIZATION_ZERO_POINTS, 8);
    tensor->scales = ef_fb_vector(file, table, QUANTIZATION_SCALES, 4);
    tensor->scales_axis = ef_fb_scalar(file, table, QUANTIZATION_AXIS, 4, 0);
    if (!tensor->scales.count || !zero_points.count) return false;
    tensor->scale = ef_tflite_scale(model, tensor, 0);
    tensor->zero_point = (int32_t)ef_fb_word_at(file, zero_points, 0);
    return tensor->scale > 0 && tensor->zero_point >= INT8_MIN && tensor->zero_point <= INT8_MAX;
}

ef_status ef_tflite_tensor(ef_tflite *model, uint32_t index, unsigned type, ef_tensor *tensor) {
    ef_flatbuffer *file = &model->file;
    const uint32_t table = ef_fb_table_at(file, model->tensors, index);
    *tensor = (ef_tensor){0};
    if (ef_fb_scalar(file, table, TENSOR_TYPE, 1, 0) != type ||
        ef_fb_table(file, table, TENSOR_SPARSITY) ||
        !read_shape(file, ef_fb_vector(file, table, TENSOR_SHAPE, 4), tensor)) {
        return verdict(model, false);
    }
    const uint32_t buffer =
        ef_fb_table_at(file, model->buffers, ef_fb_scalar(file, table, TENSOR_BUFFER, 4, 0));
    const ef_vector data = ef_fb_vector(file, buffer, BUFFER_DATA, 1);
    const uint32_t needed_bytes = (uint32_t)tensor->count * (type == EF_INT32 ? 4 : 1);
    if (data.count && data.count < needed_bytes) return EF_DAMAGED_MODEL;
    tensor->data = data.at;
    if (type == EF_INT32) return verdict(model, tensor->data != 0);
    return verdict(model,
                   read_quantization(model, ef_fb_table(file, table, TENSOR_QUANTIZATION), tensor));
}

float ef_tflite_scale(ef_tflite *model, const ef_tensor *tensor, uint32_t channel) {
    const uint32_t index = tensor->scales.count == 1 ? 0 : channel;
    const float scale = ef_float_from_bits(ef_fb_word_at(&model->file, tensor->scales, index));
    return scale > 0 && scale <= FLT_MAX ? scale : 0;
}
