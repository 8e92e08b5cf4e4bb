#include "core/counts.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void count_class(ef_counts *counts, uint32_t index) {
    uint32_t place = 0;
    while (place < counts->class_count && counts->classes[place].index != index) place++;
    if (place == EF_COUNTED_CLASSES) return;
    counts->class_count += place == counts->class_count;
    counts->classes[place].index = index;
    counts->classes[place].answers++;
}

static double finite_or_0(float value) { return isfinite(value) ? (double)value : 0; }

void ef_counts_add(ef_counts *counts, const ef_decision *decision, uint32_t time_us) {
    if (counts->answers == UINT32_MAX) *counts = (ef_counts){.series = counts->series + 1};
    switch (decision->kind) {
    case EF_PENDING: return;
    case EF_LABEL: count_class(counts, decision->label_index); break;
    case EF_VALUE: counts->sum += finite_or_0(decision->value); break;
    case EF_ANOMALY:
        counts->sum += finite_or_0(decision->score);
        counts->alarms += decision->anomaly;
        break;
    }
    counts->kind = decision->kind;
    counts->answers++;
    counts->time_us += time_us;
    if (decision->suspect.count) {
        ef_name_walk walk = {.left = decision->suspect, .name = decision->features};
        counts->suspect++;
        counts->last_suspect = ef_walk_names(&walk);
    }
}

void ef_counts_write(const ef_counts *counts, char text[EF_COUNTS_TEXT_BYTES]) {
    const char *end = text + EF_COUNTS_TEXT_BYTES;
#define ADD(...) (text < end ? text += snprintf(text, (size_t)(end - text), __VA_ARGS__) : text)
    ADD("series=%" PRIu32 " answers=%" PRIu32 " suspect=%" PRIu32 " time_us=%.15g", counts->series,
        counts->answers, counts->suspect, counts->time_us);
    if (counts->kind == EF_ANOMALY) ADD(" alarms=%" PRIu32, counts->alarms);
    if (counts->kind == EF_ANOMALY || counts->kind == EF_VALUE) ADD(" sum=%.15g", counts->sum);
    for (uint32_t i = 0; i < counts->class_count; i++) {
        ADD(" %" PRIu32 "=%" PRIu32, counts->classes[i].index, counts->classes[i].answers);
    }
#undef ADD
}
