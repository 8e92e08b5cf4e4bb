#include "core/suspects.h"

#include <math.h>

bool ef_is_suspect(const ef_bundle *bundle, uint32_t feature, ef_cell cell) {
    if (!bundle->ranges) return isnan(cell.value);
    const uint8_t *range = bundle->ranges + 8 * feature;
    return !(cell.value >= ef_f32(range) && cell.value <= ef_f32(range + 4));
}

ef_status ef_suspects_start(ef_suspects *suspects, ef_arena *arena, uint32_t features,
                            uint32_t span) {
    *suspects = (ef_suspects){.features = features, .span = span};
    suspects->bits = ef_arena_take(arena, ((uint64_t)features + 7) / 8);
    if (span > 1) suspects->samples_left = ef_arena_take(arena, 4 * (uint64_t)features);
    return suspects->bits && (span == 1 || suspects->samples_left) ? EF_OK : EF_ARENA_TOO_SMALL;
}

void ef_suspects_note(ef_suspects *suspects, uint32_t step, uint32_t feature, bool suspect) {
    uint8_t *byte = &suspects->bits[feature / 8];
    const uint8_t bit = (uint8_t)(1u << feature % 8);
    if (suspect) {
        *byte |= bit;
    } else if (step == 0) {
        *byte &= (uint8_t)~bit;
    }
}

ef_feature_set ef_suspects_close(ef_suspects *suspects) {
    ef_feature_set set = {suspects->bits, 0};
    for (uint32_t i = 0; i < suspects->features; i++) {
        bool suspect = suspects->bits[i / 8] >> i % 8 & 1;
        if (suspects->samples_left) {
            uint32_t *left = &suspects->samples_left[i];
            *left = suspect ? suspects->span : *left - (*left > 0);
            suspect = *left > 0;
            ef_suspects_note(suspects, 0, i, suspect);
        }
        set.count += suspect;
    }
    return set;
}
