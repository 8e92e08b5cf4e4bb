/* libFuzzer target: any bytes as a bundle, as if its signature were good.
 *
 * The signature's bytes are fed to the console, so that its CSV reader is searched as well. Any
 * bytes after the bundle are a stored baseline, as if its checksum were good.
 */
#include "core/console.h"
#include "core/int8/step.h"

#define MAX_OPERATIONS 20000 /* More would only slow the search. */
#define MAX_TESTED_VALUES 1000

static _Alignas(16) uint8_t baselines[EF_BASELINE_AREA_BYTES];

static bool erase_sector(int area, uint32_t offset) {
    memset(baselines + offset, 0xff, EF_SECTOR_BYTES);
    return area == EF_BASELINE_AREA;
}

static bool write_bytes(int area, uint32_t offset, const void *bytes, uint32_t count) {
    memcpy(baselines + offset, bytes, count);
    return area == EF_BASELINE_AREA;
}

static void take_up_baseline(ef_device *device, const uint8_t *bytes, size_t size) {
    ef_baseline *stored = (ef_baseline *)baselines;
    const ef_baseline *found;
    memset(baselines, 0xff, sizeof baselines);
    memcpy(baselines, bytes, size < EF_BASELINE_BYTES ? size : EF_BASELINE_BYTES);
    if (ef_baseline_fits(stored)) stored->checksum = ef_baseline_checksum(stored);
    if (ef_baseline_find(&device->platform->flash, "seed", &found) != EF_OK) return;
    ef_watch_use(&device->live.watch, &device->live.bundle, found);
}

static ef_status run_if_small(const ef_network *network) {
    const ef_program *program = network->state;
    return program->operations > MAX_OPERATIONS ? EF_UNSUPPORTED_MODEL
                                                : ef_int8_engine.run(network);
}

static void do_nothing(void) {}
static uint32_t zero(void) { return 0; }

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static _Alignas(16) uint8_t arena[EF_ARENA_BYTES];
    static const ef_platform platform = {
        .flash = {{NULL, NULL, baselines}, erase_sector, write_bytes, 0},
        .lock = do_nothing,
        .unlock = do_nothing,
        .clock_us = zero,
    };
    static const ef_settings settings = {.model = "seed"};
    static FILE *nowhere;
    if (!nowhere) nowhere = fopen("/dev/null", "w");

    const ef_engine engine = {"fuzzed", false, ef_int8_engine.load, run_if_small};
    ef_device device = {.platform = &platform, .settings = &settings, .engine = &engine};
    device.live.engine = &engine;
    if (ef_bundle_read(&device.live.bundle, bytes, (uint32_t)size) != EF_OK) return 0;
    const ef_bundle *bundle = &device.live.bundle;
    if ((uint64_t)bundle->windowing.window * bundle->step_inputs > MAX_TESTED_VALUES) return 0;
    const ef_status status = ef_model_load(&device.live, (ef_arena){arena, sizeof arena});
    if (status != EF_OK && status != EF_WRONG_TEST_INPUT && status != EF_WRONG_TEST_OUTPUT)
        return 0;

    const uint32_t end = bundle->header.total_bytes;
    if (bundle->detector.matrix) take_up_baseline(&device, bytes + end, size - end);

    char line[40], header_text[sizeof line];
    ef_console console = {.device = &device,
                          .out = nowhere,
                          .line = line,
                          .header_text = header_text,
                          .capacity = sizeof line};
    ef_console_feed(&console, (const char *)bytes + end - EF_SIGNATURE_BYTES, EF_SIGNATURE_BYTES);
    return 0;
}
