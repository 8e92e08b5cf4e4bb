#include "core/decision.h"

ef_status ef_outputs_start(ef_outputs *outputs, ef_arena *arena, const ef_bundle *bundle) {
    *outputs = (ef_outputs){0};
    if (bundle->windowing.smooth <= 1) return EF_OK;
    outputs->levels =
        ef_arena_take(arena, (uint64_t)bundle->windowing.smooth * bundle->output_count);
    return outputs->levels ? EF_OK : EF_ARENA_TOO_SMALL;
}

void ef_decide(ef_outputs *outputs, const ef_bundle *bundle, const int8_t *output,
               ef_decision *decision) {
    const uint32_t width = bundle->output_count;
    uint32_t count = 1, best = 0;
    if (outputs->levels) {
        memcpy(outputs->levels + outputs->next * width, output, width);
        outputs->next = (outputs->next + 1) % bundle->windowing.smooth;
        count = outputs->count += outputs->count < bundle->windowing.smooth;
        output = outputs->levels;
    }
    int32_t greatest = INT32_MIN;
    for (uint32_t i = 0; i < width; i++) {
        int32_t sum = 0;
        for (uint32_t n = 0; n < count; n++)
            sum += output[n * width + i] - bundle->output_zero_point;
        if (sum <= greatest) continue;
        greatest = sum;
        best = i;
    }
    const float mean = (float)greatest * bundle->output_scale / (float)count;
    if (bundle->labels) {
        decision->kind = EF_LABEL;
        decision->label = ef_name_at(bundle->labels, best);
        decision->label_index = best;
        decision->confidence = mean;
    } else {
        decision->kind = EF_VALUE;
        decision->value = mean * bundle->target_scale + bundle->target_mean;
    }
}

const char *ef_walk_names(ef_name_walk *walk) {
    while (walk->left.count) {
        const char *name = walk->name;
        const uint32_t index = walk->index++;
        walk->name = ef_next_name(name);
        if (walk->left.bits[index / 8] >> index % 8 & 1) {
            walk->left.count--;
            return name;
        }
    }
    return NULL;
}
