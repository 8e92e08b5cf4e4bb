/* Usage: power_cuts BUNDLE...  Updates to each in turn, and first cuts the power at every flash
 * operation of that update, in every way. Prints a line of counts for each update.
 */
#include <string.h>

#include "test/rig.h"

static uint8_t flash_before[sizeof rig.flash];

static void restart_from_before(void) {
    memcpy(rig.flash, flash_before, sizeof flash_before);
    rig_boot();
}

/* Booting has checked the signature and run the test inputs of whichever version it gives. */
static uint32_t version_after_cut(uint32_t operation, rig_tear tear) {
    rig.cut_at = operation;
    rig.tear = tear;
    if (!setjmp(rig.power_off)) ef_updater_poll(&rig.updater);
    rig_boot();
    return rig_version();
}

/* A flash that reports a failure leaves the old model in the arena, and a later poll succeeds. */
static void fail_without_a_cut(uint32_t operation, uint32_t old, uint32_t new) {
    restart_from_before();
    rig.cut_at = operation;
    rig.tear = RIG_RANDOM_BITS;
    rig.survives = true;
    ef_updater_poll(&rig.updater);
    rig.survives = false;
    CHECK(rig_version() == old && strstr(rig.device.last_refusal, "flash"));
    CHECK(!old || ef_model_test(&rig.device.live) == EF_OK);
    ef_updater_poll(&rig.updater);
    ef_updater_poll(&rig.updater);
    CHECK(rig_version() == new);
}

static void update_with_cuts(void) {
    memcpy(flash_before, rig.flash, sizeof flash_before);
    rig_boot();
    const uint32_t old = rig_version();
    ef_updater_poll(&rig.updater);
    const uint32_t new = rig_version(), operations = rig.operations;
    unsigned kept = 0, switched = 0, resumed = 0;
    for (uint32_t operation = 1; operation <= operations; operation++) {
        for (rig_tear tear = RIG_NONE; tear < RIG_TEARS; tear++) {
            restart_from_before();
            uint32_t version = version_after_cut(operation, tear);
            CHECK(version == old || version == new);
            ++*(version == old ? &kept : &switched);
            if (tear == RIG_RANDOM_BITS) {
                const uint32_t first = version;
                version = version_after_cut(1 + (uint32_t)rand() % 8, tear);
                CHECK(version == first || version == new);
            }
            ef_updater_poll(&rig.updater);
            CHECK(rig_version() == new);
            resumed += version == old && rig.sent_bytes < rig.served_bytes;
        }
        fail_without_a_cut(operation, old, new);
    }
    printf("{\"old\":%u,\"new\":%u,\"operations\":%u,\"kept\":%u,\"switched\":%u,\"resumed\":%u}\n",
           (unsigned)old, (unsigned)new, (unsigned)operations, kept, switched, resumed);
}

int main(int count, char **paths) {
    rig_start();
    for (int i = 1; i < count; i++) {
        rig_serve(paths[i]);
        update_with_cuts();
    }
    return 0;
}
