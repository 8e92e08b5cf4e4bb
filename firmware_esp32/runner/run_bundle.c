/* What a bundle costs, from raw values to a decision, on rv32imc under QEMU.
 *
 * It reads bundle.bin, and samples.bin with each sample's values as f32, and prints one JSON line.
 * A decision is charged with every sample since the one before. So the first, for which a window
 * has to fill, is left out. An anomaly model first learns a baseline from the fewest that it can.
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

/* Gives the samples after this one. */
static const float *answer(ef_model *model, const float *next, ef_decision *decision) {
    for (uint32_t step = 0; step < ef_model_sample_steps(model); step++) {
        for (uint32_t i = 0; i < model->bundle.feature_count; i++)
            ef_model_set(model, step, i, *next++);
    }
    check(ef_model_answer(model, decision));
    return next;
}

static const float *learn(ef_model *model, const float *next, const float *end) {
    static _Alignas(16) uint8_t baseline[EF_BASELINE_BYTES];
    check(ef_model_learn(model, ef_model_least_to_learn(model)));
    for (ef_decision decision; model->samples_to_learn && next < end;) {
        next = answer(model, next, &decision);
    }
    check(ef_learner_finish(&model->learner, &model->bundle));
    ef_watch_use(&model->watch, &model->bundle,
                 memcpy(baseline, model->learner.draft, sizeof baseline));
    ef_model_reset(model);
    return next;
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
    const float *next = ef_model_kind(&model) == EF_ANOMALY ? learn(&model, values, end) : values;
    uint32_t decisions = 0, most = 0, start = instructions_retired();
    while (next < end) {
        ef_decision decision;
        next = answer(&model, next, &decision);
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
