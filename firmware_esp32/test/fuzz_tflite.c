/* libFuzzer target: any bytes as a .tflite file. What loads is run, in an arena of its exact size.
 */
#include <stdlib.h>
#include <string.h>

#include "core/engine.h"
#include "core/int8/step.h"
#include "core/platform.h"

#define MAX_OPERATIONS 100000 /* More would only slow the search. */

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static _Alignas(16) uint8_t roomy[EF_ARENA_BYTES];
    ef_network network;
    if (ef_int8_engine.load(&network, bytes, (uint32_t)size, roomy, sizeof roomy) != EF_OK)
        return 0;
    if (((const ef_program *)network.state)->operations > MAX_OPERATIONS) return 0;

    const uint32_t arena_bytes = network.arena_used_bytes;
    uint8_t *arena = malloc(arena_bytes);
    if (ef_int8_engine.load(&network, bytes, (uint32_t)size, arena, arena_bytes) != EF_OK) abort();
    for (uint32_t i = 0; i < network.input_count; i++) network.input[i] = (int8_t)bytes[i % size];
    if (ef_int8_engine.run(&network) != EF_OK) abort();
    memcpy(roomy, network.output, network.output_count);
    free(arena);
    return 0;
}
