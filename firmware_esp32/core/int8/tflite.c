#include "core/int8/tflite.h"

#include <float.h>

#include "core/bytes.h"
#include "core/int8/packed_file.h"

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

static bool open_graph(ef_tflite *model) {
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
    return version == SCHEMA_VERSION && graphs.count == 1 && inputs.count == 1 &&
           outputs.count == 1;
}

ef_status ef_tflite_open(ef_tflite *model, const uint8_t *bytes, uint32_t size) {
    *model = (ef_tflite){.file = {bytes, size, false}, .packed = ef_is_packed_file(bytes, size)};
    if (size < 8 || size > INT32_MAX || !(model->packed || memcmp(bytes + 4, "TFL3", 4) == 0)) {
        return EF_DAMAGED_MODEL;
    }
    if (model->packed) ef_packed_file_open(model);
    const bool supported = model->packed || open_graph(model);
    return verdict(model, supported && model->operators.count <= EF_MAX_OPERATORS);
}

static bool read_operator(ef_tflite *model, uint32_t index, ef_operator *op) {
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
    return outputs.count == 1;
}

ef_status ef_tflite_operator(ef_tflite *model, uint32_t index, ef_operator *op) {
    if (model->packed) ef_packed_file_operator(model, index, op);
    const bool supported = model->packed || read_operator(model, index, op);
    return verdict(model, supported && op->inputs.count <= EF_MAX_OPERATOR_INPUTS);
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

/* One that the engine could not read, because it is sparse or packed, has the type 0: float. */
static ef_stored_tensor read_tensor(ef_tflite *model, uint32_t index) {
    ef_flatbuffer *file = &model->file;
    const uint32_t table = ef_fb_table_at(file, model->tensors, index);
    const uint32_t type = ef_fb_scalar(file, table, TENSOR_TYPE, 1, 0);
    const uint32_t buffer =
        ef_fb_table_at(file, model->buffers, ef_fb_scalar(file, table, TENSOR_BUFFER, 4, 0));
    const uint32_t quantization = ef_fb_table(file, table, TENSOR_QUANTIZATION);
    const ef_vector zero_points = ef_fb_vector(file, quantization, QUANTIZATION_ZERO_POINTS, 8);
    ef_stored_tensor stored = {
        .type = type == EF_PACKED || ef_fb_table(file, table, TENSOR_SPARSITY) ? 0 : type,
        .shape = ef_fb_vector(file, table, TENSOR_SHAPE, 4),
        .data = ef_fb_vector(file, buffer, BUFFER_DATA, 1),
    };
    if (zero_points.count) {
        stored.zero_point = (int32_t)ef_fb_word_at(file, zero_points, 0);
        stored.scales = ef_fb_vector(file, quantization, QUANTIZATION_SCALES, 4);
        stored.scales_axis = ef_fb_scalar(file, quantization, QUANTIZATION_AXIS, 4, 0);
    }
    return stored;
}

static bool read_quantization(ef_tflite *model, const ef_stored_tensor *stored, ef_tensor *tensor) {
    if (!stored->scales.count) return false;
    tensor->scales = stored->scales;
    tensor->scales_axis = stored->scales_axis;
    tensor->scale = ef_tflite_scale(model, tensor, 0);
    tensor->zero_point = stored->zero_point;
    return tensor->scale > 0 && tensor->zero_point >= INT8_MIN && tensor->zero_point <= INT8_MAX;
}

ef_status ef_tflite_tensor(ef_tflite *model, uint32_t index, unsigned type, ef_tensor *tensor) {
    const ef_stored_tensor stored =
        model->packed ? ef_packed_file_tensor(model, index) : read_tensor(model, index);
    *tensor = (ef_tensor){.data = stored.data.at};
    if (type == EF_PACKED && stored.type != EF_PACKED) type = EF_INT8;
    if (stored.type != type || !read_shape(&model->file, stored.shape, tensor)) {
        return verdict(model, false);
    }
    const uint32_t dense_bytes = (uint32_t)tensor->count * (type == EF_INT32 ? 4 : 1);
    if (type == EF_PACKED) {
        /* A kernel's work follows its bytes, so this keeps it near the dense kernel's. */
        if (stored.data.count > 2 * dense_bytes) return EF_DAMAGED_MODEL;
        tensor->packed_bytes = stored.data.count;
    } else if (stored.data.count && stored.data.count < dense_bytes) {
        return EF_DAMAGED_MODEL;
    }
    if (type == EF_INT32) return verdict(model, tensor->data != 0);
    return verdict(model, read_quantization(model, &stored, tensor));
}

float ef_tflite_scale(ef_tflite *model, const ef_tensor *tensor, uint32_t channel) {
    const uint32_t index = tensor->scales.count == 1 ? 0 : channel;
    const float scale = ef_float_from_bits(ef_fb_word_at(&model->file, tensor->scales, index));
    return scale > 0 && scale <= FLT_MAX ? scale : 0;
}
