/* Runs the int8 engine on a file of quantised rows: on the host, or on rv32imc under QEMU.
 *
 * It reads model.tflite and inputs.bin in the working folder, writes outputs.bin, and prints one
 * JSON line. Only rv32imc has figures for instructions and stack.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/engine.h"
#include "core/int8/step.h"
#include "runner/counting.h"

#define ARENA_BYTES (1 << 20)

static void stop(const char *reason) {
    printf("{\"error\":\"%s\"}\n", reason);
    exit(1);
}

/* Each block has its exact size, so that AddressSanitizer sees any step beyond it. */
static uint8_t *read_file(const char *path, uint32_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0) stop("cannot open a file");
    *size = (uint32_t)ftell(file);
    rewind(file);
    uint8_t *bytes = malloc(*size);
    if (!bytes || fread(bytes, 1, *size, file) != *size) stop("cannot read a file");
    fclose(file);
    return bytes;
}

static void check(ef_status status) {
    if (status != EF_OK) stop(ef_status_text(status));
}

int main(void) {
    uint32_t model_bytes, inputs_bytes, instructions = 0;
    uint8_t *model = read_file("model.tflite", &model_bytes);
    uint8_t *inputs = read_file("inputs.bin", &inputs_bytes);
    uint8_t *arena = malloc(ARENA_BYTES);
    ef_network network;
    check(ef_int8_engine.load(&network, model, model_bytes, arena, ARENA_BYTES));
    const uint32_t arena_bytes = network.arena_used_bytes;
    const uint32_t rows = inputs_bytes / network.input_count;
    const size_t outputs_bytes = (size_t)rows * network.output_count;
    free(arena);
    arena = malloc(arena_bytes);
    int8_t *outputs = malloc(outputs_bytes);

    paint_stack();
    uint32_t start = instructions_retired();
    check(ef_int8_engine.load(&network, model, model_bytes, arena, arena_bytes));
    const uint32_t load_instructions = instructions_retired() - start;
    for (uint32_t row = 0; row < rows; row++) {
        memcpy(network.input, inputs + row * network.input_count, network.input_count);
        start = instructions_retired();
        check(ef_int8_engine.run(&network));
        const uint32_t spent = instructions_retired() - start;
        if (spent > instructions) instructions = spent;
        memcpy(outputs + row * network.output_count, network.output, network.output_count);
    }
    const uint32_t stack_bytes = stack_used_bytes();

    FILE *file = fopen("outputs.bin", "wb");
    if (!file || fwrite(outputs, 1, outputs_bytes, file) != outputs_bytes || fclose(file) != 0) {
        stop("cannot write outputs.bin");
    }
    printf(
        "{\"arena_bytes\":%lu,\"operations\":%lu,\"instructions\":%lu,"
        "\"load_instructions\":%lu,\"stack_bytes\":%lu}\n",
        (unsigned long)arena_bytes, (unsigned long)((ef_program *)network.state)->operations,
        (unsigned long)instructions, (unsigned long)load_instructions, (unsigned long)stack_bytes);
    free(outputs);
    free(arena);
    free(inputs);
    free(model);
    return 0;
}
