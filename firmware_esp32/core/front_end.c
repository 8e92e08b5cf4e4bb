#include "core/front_end.h"

#include <math.h>

#include "core/bytes.h"
#include "core/category.h"

static ef_cell cell_of_category(const ef_feature *feature, uint32_t category) {
    const float value = category == EF_NO_CATEGORY ? NAN : 1;
    return (ef_cell){feature->first_input, feature->category_count, value, category};
}

ef_cell ef_cell_of_number(const ef_bundle *bundle, uint32_t index, float raw) {
    const ef_feature feature = ef_bundle_feature(bundle, index);
    for (uint32_t i = 0; i < feature.marker_count; i++) {
        if (raw == ef_f32(feature.markers + 4 * i)) raw = NAN;
    }
    if (feature.category_count) {
        return cell_of_category(&feature, ef_category_of_code(&feature, raw));
    }
    return (ef_cell){feature.first_input, 1, isfinite(raw) ? raw : NAN, 0};
}

ef_cell ef_cell_of_text(const ef_bundle *bundle, uint32_t index, const char *text) {
    const ef_feature feature = ef_bundle_feature(bundle, index);
    return cell_of_category(&feature, ef_category_of_text(bundle, &feature, text));
}

float ef_cell_value(ef_cell cell, uint32_t offset) {
    return offset == cell.hot || isnan(cell.value) ? cell.value : 0;
}
