/* The parts of a .tflite file that the engine needs, each checked as it is read. */
#pragma once

#include "core/int8/flatbuffer.h"
#include "core/status.h"

#define EF_RANK 4
#define EF_MAX_OPERATORS 512
#define EF_MAX_OPERATOR_INPUTS 10
#define EF_MAX_ELEMENTS (1 << 24)

/* The numbers that TensorFlow Lite's schema gives to types and operators. */
enum { EF_INT32 = 2, EF_INT8 = 9 };
enum { EF_PACKED = 255 }; /* Ours: an int8 kernel as packed.h has it. */
enum {
    EF_ADD = 0,
    EF_AVERAGE_POOL_2D = 1,
    EF_CONCATENATION = 2,
    EF_CONV_2D = 3,
    EF_DEPTHWISE_CONV_2D = 4,
    EF_FULLY_CONNECTED = 9,
    EF_LOGISTIC = 14,
    EF_MAX_POOL_2D = 17,
    EF_MUL = 18,
    EF_RELU = 19,
    EF_RELU6 = 21,
    EF_RESHAPE = 22,
    EF_SOFTMAX = 25,
    EF_TANH = 28,
    EF_PAD = 34,
    EF_TRANSPOSE = 39,
    EF_MEAN = 40,
    EF_SUB = 41,
    EF_SQUEEZE = 43,
    EF_SLICE = 65,
    EF_EXPAND_DIMS = 70,
    EF_REDUCE_MAX = 82,
    EF_LEAKY_RELU = 98,
    EF_QUANTIZE = 114,
    EF_HARD_SWISH = 117,
};

typedef struct {
    ef_flatbuffer file;
    ef_vector codes, buffers, tensors, operators;
    uint32_t input, output;
    bool packed; /* It is not a .tflite file, but what packed_file.h reads. */
} ef_tflite;

/* A tensor as either kind of file gives it, not yet checked. */
typedef struct {
    uint32_t type, scales_axis;
    int32_t zero_point;
    ef_vector shape, scales, data;
} ef_stored_tensor;

typedef struct {
    int32_t rank;
    int32_t dims[EF_RANK]; /* Leading ones fill a shape of lower rank. */
    int32_t count;
    uint32_t data; /* Where a constant's `count` elements lie in the file; 0 for an activation. */
    uint32_t packed_bytes; /* Of a kernel whose data is packed, and else 0. */
    ef_vector scales;
    uint32_t scales_axis;
    float scale; /* An int8 tensor's first scale, finite and above 0. */
    int32_t zero_point;
} ef_tensor;

typedef struct {
    uint32_t code;
    ef_vector inputs;
    uint32_t output;
    uint32_t options;
} ef_operator;

ef_status ef_tflite_open(ef_tflite *model, const uint8_t *bytes, uint32_t size);
ef_status ef_tflite_operator(ef_tflite *model, uint32_t index, ef_operator *op);
/* The type EF_PACKED asks for an int8 tensor that may be packed. */
ef_status ef_tflite_tensor(ef_tflite *model, uint32_t index, unsigned type, ef_tensor *tensor);

/* A weight tensor's scale for one channel, or 0 if it is not a usable scale. */
float ef_tflite_scale(ef_tflite *model, const ef_tensor *tensor, uint32_t channel);
