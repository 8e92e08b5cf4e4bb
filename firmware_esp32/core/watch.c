#include "core/watch.h"

#include <math.h>
#include <stdlib.h>

#include "core/scaling.h"

#define DRIFT 0.25f
#define MARGIN 1.41421356f
#define LEAST_THRESHOLD 1.0f
#define CAUSING_SHARE 0.2f

_Static_assert(sizeof(ef_watched) == 24, "the server counts the arena with this");

ef_status ef_watch_start(ef_watch *watch, ef_arena *arena, const ef_bundle *bundle,
                         uint32_t least_room_bytes) {
    const uint32_t inputs = bundle->input_count;
    /* A baseline has the span that it was learnt with, which may be any. */
    const uint32_t smoother_bytes = 4 * EF_MAX_SMOOTH * inputs;
    *watch = (ef_watch){.state = EF_NO_BASELINE};
    watch->room.left = least_room_bytes > smoother_bytes ? least_room_bytes : smoother_bytes;
    watch->room.at = ef_arena_take(arena, watch->room.left);
    watch->inputs = ef_arena_take(arena, sizeof(ef_watched) * inputs);
    watch->row = ef_arena_take(arena, 4 * (5 * (uint64_t)inputs + bundle->feature_count));
    if (!watch->room.at || !watch->inputs || !watch->row) return EF_ARENA_TOO_SMALL;
    watch->signals = watch->row + inputs;
    watch->standardised = watch->signals + 2 * inputs;
    watch->whitened = watch->standardised + inputs;
    watch->parts = watch->whitened + inputs;
    return EF_OK;
}

static ef_watched fitted(ef_detector_input input, bool own_drift, const ef_baseline *baseline) {
    uint32_t own = baseline->inputs;
    while (own && baseline->usual[own - 1].key != input.key) own--;
    if (!own) return (ef_watched){.own_mean = NAN, .mean = NAN, .deviation = 1};
    const ef_usual *usual = &baseline->usual[--own];
    const bool drifting = input.drifting || (own_drift && usual->drift > DRIFT);
    const double scale = (double)input.origin_scale;
    const double factor = (double)usual->origin_scale / scale;
    const double offset = ((double)usual->origin_mean - (double)input.origin_mean) / scale;
    const double deviation =
        fmax((double)usual->deviation[drifting] * factor, (double)input.floors[drifting]);
    return (ef_watched){
        .own = own,
        .drifting = drifting,
        .own_mean = usual->mean[drifting],
        .own_gain = (float)(factor / deviation),
        .mean = (float)((double)usual->mean[drifting] * factor + (drifting ? 0 : offset)),
        .deviation = (float)deviation,
    };
}

void ef_watch_fit(ef_watch *watch, const ef_bundle *bundle, const ef_baseline *baseline) {
    watch->unwatched = 0;
    for (uint32_t i = 0; i < bundle->input_count; i++) {
        watch->inputs[i] = fitted(ef_bundle_input(bundle, i), bundle->detector.own_drift, baseline);
        if (isnan(watch->inputs[i].mean)) watch->unwatched++;
    }
}

/* What is missing counts as normal. */
static float bounded(float value) { return isnan(value) ? 0 : ef_within(value, EF_LARGEST_SIGNAL); }

float ef_watch_distance(const ef_watch *watch, const ef_bundle *bundle) {
    const uint32_t inputs = bundle->input_count;
    double square = 0;
    for (uint32_t j = 0; j < inputs; j++) {
        const uint8_t *column = bundle->detector.matrix + 4 * j * inputs;
        float sum = 0;
        for (uint32_t i = 0; i < inputs; i++)
            sum += watch->standardised[i] * ef_f32(column + 4 * i);
        watch->whitened[j] = sum;
        square += (double)sum * (double)sum;
    }
    return (float)sqrt(square);
}

float ef_watch_distance_of(const ef_watch *watch, const ef_bundle *bundle, const float *signals,
                           uint32_t inputs) {
    for (uint32_t i = 0; i < bundle->input_count; i++) {
        const ef_watched *input = &watch->inputs[i];
        const float signal = signals[input->drifting * inputs + input->own];
        watch->standardised[i] = bounded((signal - input->own_mean) * input->own_gain);
    }
    return ef_watch_distance(watch, bundle);
}

static int greatest_first(const void *a, const void *b) {
    const float first = *(const float *)a, second = *(const float *)b;
    return (first < second) - (first > second);
}

static float threshold_of(const ef_watch *watch, const ef_bundle *bundle,
                          const ef_baseline *baseline) {
    if (!baseline->kept_rows) return LEAST_THRESHOLD;
    float *distances = (float *)watch->room.at;
    for (uint32_t row = 0; row < baseline->kept_rows; row++) {
        const float *signals = ef_baseline_row(baseline, row);
        distances[row] = ef_watch_distance_of(watch, bundle, signals, baseline->inputs);
    }
    qsort(distances, baseline->kept_rows, sizeof *distances, greatest_first);
    const double above = (double)bundle->detector.false_alarms * baseline->candidates + 1e-3;
    const float usual = distances[(uint32_t)fmin(above, baseline->kept_rows - 1)];
    return fmaxf(MARGIN * usual, LEAST_THRESHOLD);
}

void ef_watch_use(ef_watch *watch, const ef_bundle *bundle, const ef_baseline *baseline) {
    ef_watch_fit(watch, bundle, baseline);
    watch->state = watch->unwatched < bundle->input_count ? EF_OK : EF_OTHER_BASELINE;
    watch->threshold = threshold_of(watch, bundle, baseline);
    watch->smoother = (ef_smoother){
        .rows = (float *)watch->room.at, .span = baseline->span, .inputs = bundle->input_count};
    ef_smoother_reset(&watch->smoother);
    memset(watch->alarmed, 0, sizeof watch->alarmed);
    watch->alarms = 0;
}

/* Each input's share of the squared distance goes to the features that it is made from. */
static void share_out(const ef_watch *watch, const ef_bundle *bundle, float distance) {
    const uint32_t inputs = bundle->input_count;
    memset(watch->parts, 0, 4 * bundle->feature_count);
    for (uint32_t i = 0; i < inputs; i++) watch->whitened[i] /= distance;
    for (uint32_t i = 0; i < inputs; i++) {
        float pull = 0;
        for (uint32_t j = 0; j < inputs; j++) {
            pull += watch->whitened[j] * ef_f32(bundle->detector.matrix + 4 * (j * inputs + i));
        }
        const ef_detector_input input = ef_bundle_input(bundle, i);
        const float part = watch->standardised[i] / distance * pull / (float)input.source_count;
        for (uint32_t n = 0; n < input.source_count; n++) watch->parts[input.sources[n]] += part;
    }
}

static void name_causes(const ef_watch *watch, const ef_bundle *bundle, ef_decision *decision) {
    for (; decision->cause_count < EF_MOST_CAUSES; decision->cause_count++) {
        uint32_t best = 0;
        for (uint32_t i = 1; i < bundle->feature_count; i++) {
            if (watch->parts[i] > watch->parts[best]) best = i;
        }
        if (decision->cause_count && !(watch->parts[best] >= CAUSING_SHARE)) return;
        decision->causes[decision->cause_count] = ef_name_at(bundle->features, best);
        watch->parts[best] = -INFINITY;
    }
}

static void remember(ef_watch *watch, bool alarm) {
    uint8_t *byte = &watch->alarmed[watch->oldest / 8];
    const uint8_t bit = (uint8_t)(1u << watch->oldest % 8);
    watch->alarms = watch->alarms + alarm - ((*byte & bit) != 0);
    *byte = (uint8_t)(alarm ? *byte | bit : *byte & ~bit);
    watch->oldest = (watch->oldest + 1) % EF_STALE_ANSWERS;
}

void ef_watch_decide(ef_watch *watch, const ef_bundle *bundle, ef_decision *decision) {
    const uint32_t inputs = bundle->input_count;
    /* What came before a series' first row was normal. */
    const float share = ef_smoother_add(&watch->smoother, watch->row, watch->signals);
    for (uint32_t i = 0; i < inputs; i++) {
        const ef_watched *input = &watch->inputs[i];
        const float signal = watch->signals[input->drifting * inputs + i];
        watch->standardised[i] = bounded((signal - input->mean) / input->deviation * share);
    }
    const float distance = ef_watch_distance(watch, bundle);
    decision->kind = EF_ANOMALY;
    decision->score = distance / watch->threshold;
    decision->anomaly = decision->score > 1;
    remember(watch, decision->anomaly);
    if (!decision->anomaly) return;
    share_out(watch, bundle, distance);
    name_causes(watch, bundle, decision);
}
