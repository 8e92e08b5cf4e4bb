/* From raw lines to the model's input, on the host or on rv32imc under QEMU.
 *
 * It loads bundle.bin from the working folder, which runs the bundle's tests but checks no
 * signature. For each line of lines.csv it prints the input's levels and the decision. For a model
 * of series it prints each complete input instead, as pairs of a place and a float's bits.
 */
#include <stdio.h>
#include <string.h>

#include "core/csv.h"
#include "core/json.h"
#include "core/platform.h"

static int stop(const char *reason) {
    puts(reason);
    return 1;
}

static void print_input(void *to, uint32_t input, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    fprintf(to, "%lu %lu ", (unsigned long)input, (unsigned long)bits);
}

int main(void) {
    static _Alignas(16) uint8_t content[EF_SLOT_BYTES], arena[EF_ARENA_BYTES];
    static char line[8192], problem[160];
    FILE *file = fopen("bundle.bin", "rb"), *lines = fopen("lines.csv", "rb");
    if (!file || !lines) return stop("cannot open a file");
    const uint32_t size = (uint32_t)fread(content, 1, sizeof content, file);
    ef_model model = {.engine = &ef_int8_engine};
    ef_status status = ef_bundle_read(&model.bundle, content, size);
    if (status == EF_OK) status = ef_model_load(&model, (ef_arena){arena, sizeof arena});
    if (status != EF_OK) return stop(ef_status_text(status));

    const ef_cells no_header = {0};
    while (fgets(line, sizeof line, lines)) {
        line[strcspn(line, "\n")] = '\0';
        const ef_cells cells = ef_csv_split(line, no_header);
        if (!ef_csv_set_sample(&model, no_header, cells, problem, sizeof problem)) {
            return stop(problem);
        }
        if (model.sample) {
            if (ef_model_take_sample(&model, (ef_sink){print_input, stdout})) putchar('\n');
            continue;
        }
        for (uint32_t i = 0; i < model.network.input_count; i++) {
            printf("%d ", model.network.input[i]);
        }
        ef_decision decision;
        if (ef_model_answer(&model, &decision) != EF_OK) return stop("the engine failed");
        ef_json_decision(stdout, &decision);
        putchar('\n');
    }
    return 0;
}
