#include "core/bundle.h"

#include <math.h>
#include <strings.h>

#include "core/bytes.h"

#define FORMAT_VERSION 1
#define MODEL_ALIGNMENT 16
#define MAX_TESTS 8

/* Offsets in the header. */
enum {
    FORMAT = 4,
    TOTAL_BYTES = 8,
    VERSION = 12,
    NAME = 16,
    KEY_ID = 48,
    ARENA_BYTES = 56,
    FEATURE_COUNT = 60,
    STEPS = 64,
    LABEL_COUNT = 68,
    TEST_COUNT = 72,
    TOLERANCE = 76,
    NAMES_BYTES = 80,
    MODEL_BYTES = 84,
    INPUT_SCALE = 88,
    INPUT_ZERO_POINT = 92,
    OUTPUT_SCALE = 96,
    OUTPUT_ZERO_POINT = 100,
};

ef_status ef_bundle_read_header(ef_bundle_header *header, const uint8_t *bytes) {
    if (memcmp(bytes, "EFMB", 4) != 0) return EF_NOT_A_BUNDLE;
    if (ef_u32(bytes + FORMAT) != FORMAT_VERSION) return EF_NEWER_FORMAT;
    header->total_bytes = ef_u32(bytes + TOTAL_BYTES);
    header->version = ef_u32(bytes + VERSION);
    header->arena_bytes = ef_u32(bytes + ARENA_BYTES);
    memcpy(header->name, bytes + NAME, EF_NAME_BYTES);
    header->name[EF_NAME_BYTES] = '\0';
    memcpy(header->key_id, bytes + KEY_ID, EF_KEY_ID_BYTES);
    const bool whole = header->total_bytes >= EF_BUNDLE_HEADER_BYTES + EF_SIGNATURE_BYTES;
    return whole && header->version > 0 ? EF_OK : EF_DAMAGED_BUNDLE;
}

static bool usable_scale(float scale) { return isfinite(scale) && scale > 0; }

static bool usable_quantization(float scale, int32_t zero_point) {
    return usable_scale(scale) && zero_point >= INT8_MIN && zero_point <= INT8_MAX;
}

static bool read_names(ef_bundle *bundle, const char *names, uint32_t names_bytes) {
    uint32_t count = 0;
    bundle->features = names;
    for (uint32_t i = 0; i < names_bytes; i++) {
        if (names[i] == '\0' && ++count == bundle->feature_count) bundle->labels = names + i + 1;
    }
    return count == bundle->feature_count + bundle->label_count && names[names_bytes - 1] == '\0';
}

ef_status ef_bundle_read(ef_bundle *bundle, const uint8_t *bytes, uint32_t room_bytes) {
    if (room_bytes < EF_BUNDLE_HEADER_BYTES) return EF_TRUNCATED;
    EF_TRY(ef_bundle_read_header(&bundle->header, bytes));
    if (bundle->header.total_bytes > room_bytes) return EF_TRUNCATED;
    bundle->feature_count = ef_u32(bytes + FEATURE_COUNT);
    bundle->steps = ef_u32(bytes + STEPS);
    bundle->label_count = ef_u32(bytes + LABEL_COUNT);
    bundle->test_count = ef_u32(bytes + TEST_COUNT);
    bundle->tolerance = ef_u32(bytes + TOLERANCE);
    bundle->model_bytes = ef_u32(bytes + MODEL_BYTES);
    bundle->input_scale = ef_f32(bytes + INPUT_SCALE);
    bundle->input_zero_point = (int32_t)ef_u32(bytes + INPUT_ZERO_POINT);
    bundle->output_scale = ef_f32(bytes + OUTPUT_SCALE);
    bundle->output_zero_point = (int32_t)ef_u32(bytes + OUTPUT_ZERO_POINT);
    const uint32_t names_bytes = ef_u32(bytes + NAMES_BYTES);
    const uint64_t input_count = (uint64_t)bundle->feature_count * bundle->steps;
    if (!input_count || input_count > room_bytes || !bundle->label_count || !bundle->test_count ||
        bundle->test_count > MAX_TESTS ||
        !usable_quantization(bundle->input_scale, bundle->input_zero_point) ||
        !usable_quantization(bundle->output_scale, bundle->output_zero_point)) {
        return EF_DAMAGED_BUNDLE;
    }

    const uint64_t names_at = EF_BUNDLE_HEADER_BYTES + 8 * (uint64_t)bundle->feature_count;
    const uint64_t tests_at = names_at + names_bytes;
    const uint64_t tests_end = tests_at + bundle->test_count * (input_count + bundle->label_count);
    const uint64_t model_at = (tests_end + MODEL_ALIGNMENT - 1) / MODEL_ALIGNMENT * MODEL_ALIGNMENT;
    if (model_at + bundle->model_bytes + EF_SIGNATURE_BYTES != bundle->header.total_bytes ||
        !read_names(bundle, (const char *)bytes + names_at, names_bytes)) {
        return EF_DAMAGED_BUNDLE;
    }
    bundle->means = bytes + EF_BUNDLE_HEADER_BYTES;
    bundle->scales = bundle->means + 4 * bundle->feature_count;
    bundle->tests = (const int8_t *)bytes + tests_at;
    bundle->model = bytes + model_at;
    for (uint32_t i = 0; i < bundle->feature_count; i++) {
        if (!isfinite(ef_f32(bundle->means + 4 * i))) return EF_DAMAGED_BUNDLE;
        if (!usable_scale(ef_f32(bundle->scales + 4 * i))) return EF_DAMAGED_BUNDLE;
    }
    return EF_OK;
}

const char *ef_next_name(const char *name) { return name + strlen(name) + 1; }

bool ef_same_name(const char *a, const char *b) { return strcasecmp(a, b) == 0; }
