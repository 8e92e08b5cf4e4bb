/* Makes a baseline of rows that come one at a time, as edgefed_common.tasks.baseline does.
 *
 * It works in the watch's room, so the watch cannot answer until it is given a baseline again. With
 * a window, each of these rows is one window's features.
 */
#pragma once

#include "core/watch.h"

#define EF_LEAST_BASELINE_ROWS 20

typedef struct {
    uint32_t rows, seen;
    uint32_t later; /* How many have come after the fitted ones. */
    ef_smoother smoother;
    struct ef_input_sums *sums;
    float *distances; /* Of the kept rows. */
    ef_baseline *draft;
} ef_learner;

uint32_t ef_learner_room_bytes(const ef_bundle *bundle);

void ef_learner_start(ef_learner *learner, const ef_watch *watch, const ef_bundle *bundle);

/* Say how many more rows will come, before the first and whenever that changes. */
void ef_learner_expect(ef_learner *learner, uint32_t rows);

/* Take the watch's `row`. */
void ef_learner_add(ef_learner *learner, ef_watch *watch, const ef_bundle *bundle);

/* If this gives EF_OK, `draft` is complete. */
ef_status ef_learner_finish(const ef_learner *learner, const ef_bundle *bundle);
