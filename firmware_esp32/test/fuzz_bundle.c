/* libFuzzer target: any bytes as a bundle, as if its signature were good.
 *
 * The signature's bytes are fed to the console, so that its CSV reader is searched as well.
 */
#include "core/console.h"
#include "core/int8/step.h"

#define MAX_OPERATIONS 20000 /* More would only slow the search. */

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
        .lock = do_nothing, .unlock = do_nothing, .clock_us = zero};
    static const ef_settings settings;
    static FILE *nowhere;
    if (!nowhere) nowhere = fopen("/dev/null", "w");

    const ef_engine engine = {"fuzzed", false, ef_int8_engine.load, run_if_small};
    ef_device device = {.platform = &platform, .settings = &settings, .engine = &engine};
    device.live.engine = &engine;
    if (ef_bundle_read(&device.live.bundle, bytes, (uint32_t)size) != EF_OK) return 0;
    const ef_status status = ef_model_load(&device.live, (ef_arena){arena, sizeof arena});
    if (status != EF_OK && status != EF_WRONG_TEST_INPUT && status != EF_WRONG_TEST_OUTPUT)
        return 0;

    char line[40], header_text[sizeof line];
    ef_console console = {.device = &device,
                          .out = nowhere,
                          .line = line,
                          .header_text = header_text,
                          .capacity = sizeof line};
    const uint8_t *signature = bytes + device.live.bundle.header.total_bytes - EF_SIGNATURE_BYTES;
    ef_console_feed(&console, (const char *)signature, EF_SIGNATURE_BYTES);
    return 0;
}
