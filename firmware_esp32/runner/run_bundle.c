/* What a bundle costs, from raw values to a decision, on rv32imc under QEMU.
 *
 * It reads bundle.bin, and samples.bin with each sample's values as f32, and prints one JSON line.
 * A decision is charged with every sample since the one before. So the first, for which a window
 * has to fill, is left out.
 */
#include <stdio.h>
#include <stdlib.h>

#include "core/model.h"
#include "core/platform.h"
#include "runner/counting.h"

#define MOST_VALUES (1 << 20)

static void stop(const char *reason) {
    printf("{\"error\":\"%s\"}\n", reason);
    exit(1);
}

static void check(ef_status status) {
    if (status != EF_OK) stop(ef_status_text(status));
}

static uint32_t read_file(const char *path, void *bytes, size_t capacity) {
    FILE *file = fopen(path, "rb");
    if (!file) stop("cannot open a file");
    const size_t size = fread(bytes, 1, capacity, file);
    fclose(file);
    return (uint32_t)size;
}

int main(void) {
    static _Alignas(16) uint8_t content[EF_SLOT_BYTES], arena[EF_ARENA_BYTES];
    static float values[MOST_VALUES];
    static ef_model model = {.engine = &ef_int8_engine};
    const uint32_t size = read_file("bundle.bin", content, sizeof content);
    const float *end = values + read_file("samples.bin", values, sizeof values) / sizeof *values;
    check(ef_bundle_read(&model.bundle, content, size));

    paint_stack();
    /* With just the arena that its header asks for, which shows that figure to be enough. */
    check(ef_model_load(&model, (ef_arena){arena, model.bundle.header.arena_bytes}));
    const uint32_t steps = ef_model_sample_steps(&model), features = model.bundle.feature_count;
    uint32_t decisions = 0, most = 0, start = instructions_retired();
    for (const float *next = values; next + steps * features <= end;) {
        for (uint32_t step = 0; step < steps; step++) {
            for (uint32_t i = 0; i < features; i++) ef_model_set(&model, step, i, *next++);
        }
        ef_decision decision;
        check(ef_model_answer(&model, &decision));
        if (decision.kind == EF_PENDING) continue;
        const uint32_t spent = instructions_retired() - start;
        if (decisions++ && spent > most) most = spent;
        start = instructions_retired();
    }
    const uint32_t stack_bytes = stack_used_bytes();
    if (decisions < 2) stop("too few samples for two decisions");
    printf("{\"instructions\":%lu,\"stack_bytes\":%lu}\n", (unsigned long)most,
           (unsigned long)stack_bytes);
    return 0;
}
