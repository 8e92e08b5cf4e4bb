#include "core/learner.h"

#include <math.h>

#define BLOCKS 4
#define SPARE_ROWS 4

/* Floats would lose a small deviation beside a large mean, and the later rows of a long run. */
typedef struct ef_input_sums {
    double signal[2], signal_squares[2];
    double block[BLOCKS], squares;
    uint32_t signal_count[2], block_count[BLOCKS];
} input_sums;

_Static_assert(sizeof(input_sums) == 96, "the server counts the arena with this");

static uint32_t rounded(uint32_t bytes) { return (bytes + 15) / 16 * 16; }

uint32_t ef_learner_room_bytes(const ef_bundle *bundle) {
    const uint32_t inputs = bundle->input_count;
    return EF_BASELINE_BYTES + (uint32_t)sizeof(input_sums) * inputs +
           rounded(4 * bundle->detector.span * inputs) + rounded(4 * bundle->detector.kept_rows);
}

void ef_learner_start(ef_learner *learner, const ef_watch *watch, const ef_bundle *bundle) {
    const uint32_t inputs = bundle->input_count, span = bundle->detector.span;
    ef_arena room = watch->room;
    *learner = (ef_learner){.smoother = {.span = span, .inputs = inputs}};
    learner->draft = ef_arena_take(&room, EF_BASELINE_BYTES);
    learner->sums = ef_arena_take(&room, sizeof(input_sums) * inputs);
    learner->smoother.rows = ef_arena_take(&room, 4 * span * inputs);
    learner->distances = ef_arena_take(&room, 4 * bundle->detector.kept_rows);
    learner->draft->span = span;
    learner->draft->inputs = inputs;
    ef_smoother_reset(&learner->smoother);
}

void ef_learner_expect(ef_learner *learner, uint32_t rows) { learner->rows = learner->seen + rows; }

/* So many give the means and deviations. The rest give the threshold. */
static uint32_t fitted_rows(const ef_learner *learner) {
    return (uint32_t)((uint64_t)learner->rows * 7 / 10);
}

/* Exactly 0 where only rounding would say otherwise. */
static double variance_of(double sum, double squares, uint32_t count) {
    if (!count) return 0;
    const double mean = sum / count, square = squares / count, variance = square - mean * mean;
    return variance > 1e-12 * square ? variance : 0;
}

/* The share of the variance that the blocks' means hold. */
static float drift_of(const input_sums *sums) {
    double sum = 0, between = 0;
    uint32_t count = 0;
    for (int block = 0; block < BLOCKS; block++) {
        sum += sums->block[block];
        count += sums->block_count[block];
    }
    for (int block = 0; block < BLOCKS; block++) {
        if (!sums->block_count[block]) continue;
        const double apart = sums->block[block] / sums->block_count[block] - sum / count;
        between += sums->block_count[block] * apart * apart;
    }
    const double total = count * variance_of(sum, sums->squares, count);
    return total > 0 ? (float)(between / total) : 0;
}

/* Gives whether any input had a reading. */
static bool fill_draft(const ef_learner *learner, const ef_bundle *bundle) {
    bool any = false;
    learner->draft->rows = learner->seen;
    for (uint32_t i = 0; i < bundle->input_count; i++) {
        const ef_detector_input input = ef_bundle_input(bundle, i);
        const input_sums *sums = &learner->sums[i];
        ef_usual *usual = &learner->draft->usual[i];
        *usual = (ef_usual){.key = input.key,
                            .origin_mean = input.origin_mean,
                            .origin_scale = input.origin_scale,
                            .drift = drift_of(sums)};
        for (int kind = 0; kind < 2; kind++) {
            const uint32_t count = sums->signal_count[kind];
            const double sum = sums->signal[kind];
            usual->mean[kind] = count ? (float)(sum / count) : NAN;
            usual->deviation[kind] =
                (float)sqrt(variance_of(sum, sums->signal_squares[kind], count));
            any |= count > 0;
        }
    }
    return any;
}

static void add_to_sums(const ef_learner *learner, const ef_watch *watch, bool fitted) {
    const uint32_t inputs = learner->smoother.inputs;
    const uint32_t block = (uint32_t)((uint64_t)learner->seen * BLOCKS / learner->rows);
    for (uint32_t i = 0; i < inputs; i++) {
        input_sums *sums = &learner->sums[i];
        if (!isnan(watch->row[i])) {
            const double value = (double)watch->row[i];
            sums->block[block] += value;
            sums->block_count[block]++;
            sums->squares += value * value;
        }
        for (uint32_t kind = 0; fitted && kind < 2; kind++) {
            if (isnan(watch->signals[kind * inputs + i])) continue;
            const double signal = (double)watch->signals[kind * inputs + i];
            sums->signal[kind] += signal;
            sums->signal_squares[kind] += signal * signal;
            sums->signal_count[kind]++;
        }
    }
}

/* Of the later rows, every Nth is a candidate, so that those above the threshold all find room. */
static uint32_t candidate_step(const ef_learner *learner, const ef_detector *detector) {
    const double share = fmin((double)detector->false_alarms * SPARE_ROWS, 1);
    const double above = (learner->rows - fitted_rows(learner)) * share;
    return (uint32_t)fmax(ceil(above / detector->kept_rows), 1);
}

static void keep_if_distant(const ef_learner *learner, const ef_watch *watch,
                            const ef_bundle *bundle) {
    ef_baseline *draft = learner->draft;
    const float distance = ef_watch_distance_of(watch, bundle, watch->signals, draft->inputs);
    uint32_t place = draft->kept_rows;
    draft->candidates++;
    if (place < bundle->detector.kept_rows) {
        draft->kept_rows++;
    } else {
        place = 0;
        for (uint32_t row = 1; row < draft->kept_rows; row++) {
            if (learner->distances[row] <= learner->distances[place]) place = row;
        }
        if (distance <= learner->distances[place]) return;
    }
    learner->distances[place] = distance;
    memcpy(ef_baseline_row(draft, place), watch->signals, 8 * draft->inputs);
}

void ef_learner_add(ef_learner *learner, ef_watch *watch, const ef_bundle *bundle) {
    const bool fitted = !learner->later && learner->seen < fitted_rows(learner);
    if (!fitted && !learner->later) {
        fill_draft(learner, bundle);
        ef_watch_fit(watch, bundle, learner->draft);
    }
    ef_smoother_add(&learner->smoother, watch->row, watch->signals);
    add_to_sums(learner, watch, fitted);
    learner->seen++;
    if (!fitted && learner->later++ % candidate_step(learner, &bundle->detector) == 0) {
        keep_if_distant(learner, watch, bundle);
    }
}

ef_status ef_learner_finish(const ef_learner *learner, const ef_bundle *bundle) {
    if (learner->seen < EF_LEAST_BASELINE_ROWS || !learner->later) return EF_TOO_FEW_ROWS;
    return fill_draft(learner, bundle) ? EF_OK : EF_NO_READINGS;
}
