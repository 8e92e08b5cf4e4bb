#include "core/decision.h"

static float real_output(const ef_bundle *bundle, int8_t level) {
    return (float)(level - bundle->output_zero_point) * bundle->output_scale;
}

void ef_decide(const ef_bundle *bundle, const int8_t *output, ef_decision *decision) {
    uint32_t best = 0;
    for (uint32_t i = 1; i < bundle->label_count; i++) {
        if (output[i] > output[best]) best = i;
    }
    decision->kind = EF_LABEL;
    decision->label = ef_name_at(bundle->labels, best);
    decision->label_index = best;
    decision->confidence = real_output(bundle, output[best]);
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
