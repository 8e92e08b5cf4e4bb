// The second engine: esp-tflite-micro, with Espressif's ESP-NN kernels.
#include <optional>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/schema/schema_generated.h"

extern "C" {
#include "core/engine.h"
#include "core/int8/packed_file.h"
}

namespace {

// The operators that get a bundle.
struct Operators : tflite::MicroMutableOpResolver<25> {
    Operators() {
        AddAdd();
        AddAveragePool2D();
        AddConcatenation();
        AddConv2D();
        AddDepthwiseConv2D();
        AddExpandDims();
        AddFullyConnected();
        AddHardSwish();
        AddLeakyRelu();
        AddLogistic();
        AddMaxPool2D();
        AddMean();
        AddMul();
        AddPad();
        AddQuantize();
        AddReduceMax();
        AddRelu();
        AddRelu6();
        AddReshape();
        AddSlice();
        AddSoftmax();
        AddSqueeze();
        AddSub();
        AddTanh();
        AddTranspose();
    }
};

Operators operators;
std::optional<tflite::MicroInterpreter> interpreter;

ef_status load(ef_network *network, const uint8_t *model, uint32_t model_bytes, uint8_t *arena,
               uint32_t arena_bytes) {
    // TensorFlow Lite Micro trusts a file's offsets, and may abort when its arena runs out.
    // The int8 engine's loader does neither, so it goes first.
    interpreter.reset();
    EF_TRY(ef_int8_engine.load(network, model, model_bytes, arena, arena_bytes));
    // Only the int8 engine reads a packed model, and it is the faster one there.
    if (ef_is_packed_file(model, model_bytes)) return EF_OK;
    interpreter.emplace(tflite::GetModel(model), operators, arena, arena_bytes);
    if (interpreter->AllocateTensors() != kTfLiteOk) return EF_UNSUPPORTED_MODEL;
    network->input = interpreter->input(0)->data.int8;
    network->output = interpreter->output(0)->data.int8;
    network->arena_used_bytes = static_cast<uint32_t>(interpreter->arena_used_bytes());
    return EF_OK;
}

ef_status run(const ef_network *network) {
    if (!interpreter) return ef_int8_engine.run(network);
    return interpreter->Invoke() == kTfLiteOk ? EF_OK : EF_UNSUPPORTED_MODEL;
}

} // namespace

extern "C" const ef_engine ef_tflite_micro_engine = {"tflite-micro", false, load, run};
