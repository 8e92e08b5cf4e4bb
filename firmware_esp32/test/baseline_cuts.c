/* Usage: baseline_cuts BUNDLE ROWS  Learns three baselines in turn, and first cuts the power at
 * every flash operation of storing each, in every way. Prints a line of counts for each baseline.
 */
#include <string.h>

#include "test/rig.h"

static uint8_t flash_before[sizeof rig.flash];
static uint32_t rows;

static ef_status give(float level, uint32_t row, ef_decision *decision) {
    ef_model *live = &rig.device.live;
    for (uint32_t i = 0; i < live->bundle.feature_count; i++) {
        ef_model_set(live, 0, i, level + (float)((row * row + i) % 7));
    }
    return ef_device_answer(&rig.device, decision);
}

/* Of one fixed sample, which tells the baselines apart. Without a baseline it is 0. */
static float score(void) {
    ef_decision decision;
    ef_device_reset(&rig.device);
    const ef_status status = give(0, 0, &decision);
    CHECK(status == EF_OK || status == EF_NO_BASELINE);
    return decision.score;
}

static ef_status learn(float level) {
    ef_decision decision;
    CHECK(ef_device_learn(&rig.device, rows) == EF_OK);
    for (uint32_t row = 1; row < rows; row++) CHECK(give(level, row, &decision) == EF_OK);
    return give(level, rows, &decision);
}

static void restart_from_before(uint32_t cut_at, rig_tear tear) {
    memcpy(rig.flash, flash_before, sizeof flash_before);
    rig_boot();
    rig.cut_at = cut_at;
    rig.tear = tear;
}

static float score_after_cut(float level) {
    if (!setjmp(rig.power_off)) learn(level);
    rig_boot();
    return score();
}

static void learn_with_cuts(float level) {
    memcpy(flash_before, rig.flash, sizeof flash_before);
    rig_boot();
    const float old = score();
    CHECK(learn(level) == EF_OK);
    const uint32_t operations = rig.operations;
    const float new = score();
    unsigned kept = 0, switched = 0;
    CHECK(new > 0 && new != old);
    for (uint32_t operation = 1; operation <= operations; operation++) {
        for (rig_tear tear = RIG_NONE; tear < RIG_TEARS; tear++) {
            restart_from_before(operation, tear);
            const float first = score_after_cut(level);
            CHECK(first == old || first == new);
            ++*(first == old ? &kept : &switched);

            rig.cut_at = 1 + (uint32_t)rand() % operations;
            const float second = score_after_cut(level);
            CHECK(second == first || second == new);
        }
        /* A flash that reports a failure leaves a baseline in force, and the next try succeeds. */
        restart_from_before(operation, RIG_RANDOM_BITS);
        rig.survives = true;
        CHECK(learn(level) == EF_FLASH_FAILED);
        rig.survives = false;
        CHECK(score() == old || score() == new);
        CHECK(learn(level) == EF_OK && score() == new);
    }
    restart_from_before(0, RIG_NONE);
    CHECK(learn(level) == EF_OK);
    printf("{\"operations\":%u,\"kept\":%u,\"switched\":%u}\n", (unsigned)operations, kept,
           switched);
}

int main(int count, char **words) {
    CHECK(count == 3);
    rows = (uint32_t)atoi(words[2]);
    rig_start();
    rig_boot();
    rig_serve(words[1]);
    ef_updater_poll(&rig.updater);
    CHECK(rig_version());
    for (int level = 10; level <= 30; level += 10) learn_with_cuts((float)level);
    return 0;
}
