#include "core/bundle.h"

#include <math.h>
#include <stddef.h>
#include <strings.h>

#define ALIGNMENT 16
#define MAX_TESTS 8
#define CATEGORY_ENTRY_BYTES 12

/* Offsets in the header. The last is of format 2 alone. */
enum {
    FORMAT = 4,
    TOTAL_BYTES = 8,
    VERSION = 12,
    NAME = 16,
    KEY_ID = 48,
    ARENA_BYTES = 56,
    BODY = 60,
    REQUIRED_SECTIONS = BODY,
};

/* The kinds of section. Those that this firmware understands have a bit in KNOWN_SECTIONS. */
enum { FEATURES, MARKERS, CATEGORIES, FOLDS, SCALING, NETWORK, LABELS, TESTS };
enum { PACKED_NETWORK = 16, RANGES };
#define SECTION_KINDS 32
#define KNOWN_SECTIONS 0x300ffu

static uint32_t count_texts(ef_cursor from) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < from.left; i++) count += from.at[i] == '\0';
    return count;
}

ef_status ef_bundle_read_header(ef_bundle_header *header, const uint8_t *bytes) {
    if (memcmp(bytes, "EFMB", 4) != 0) return EF_NOT_A_BUNDLE;
    header->format = ef_u32(bytes + FORMAT);
    if (header->format != 1 && header->format != 2) return EF_NEWER_FORMAT;
    header->total_bytes = ef_u32(bytes + TOTAL_BYTES);
    header->version = ef_u32(bytes + VERSION);
    header->arena_bytes = ef_u32(bytes + ARENA_BYTES);
    memcpy(header->name, bytes + NAME, EF_NAME_BYTES);
    header->name[EF_NAME_BYTES] = '\0';
    memcpy(header->key_id, bytes + KEY_ID, EF_KEY_ID_BYTES);
    if (header->format == 2 && ef_u32(bytes + REQUIRED_SECTIONS) & ~KNOWN_SECTIONS) {
        return EF_NEWER_FORMAT;
    }
    const bool whole = header->total_bytes >= EF_BUNDLE_HEADER_BYTES + EF_SIGNATURE_BYTES;
    return whole && header->version > 0 ? EF_OK : EF_DAMAGED_BUNDLE;
}

static void take_quantizations(ef_bundle *bundle, ef_cursor *from) {
    bundle->input_scale = ef_take_f32(from);
    bundle->input_zero_point = (int32_t)ef_take_u32(from);
    bundle->output_scale = ef_take_f32(from);
    bundle->output_zero_point = (int32_t)ef_take_u32(from);
}

static void take_scaling(ef_bundle *bundle, ef_cursor *from) {
    bundle->means = ef_take(from, 4 * (uint64_t)bundle->step_inputs);
    bundle->scales = ef_take(from, 4 * (uint64_t)bundle->step_inputs);
}

static bool sound_counts(const ef_bundle *bundle) {
    const uint64_t inputs = (uint64_t)bundle->step_inputs * bundle->steps;
    return inputs && inputs <= UINT32_MAX && bundle->label_count && bundle->test_count &&
           bundle->test_count <= MAX_TESTS;
}

static bool read_format_1(ef_bundle *bundle, const uint8_t *bytes, ef_cursor body) {
    bundle->step_inputs = bundle->feature_count = ef_take_u32(&body);
    bundle->steps = ef_take_u32(&body);
    bundle->label_count = ef_take_u32(&body);
    bundle->test_count = ef_take_u32(&body);
    bundle->tolerance = ef_take_u32(&body);
    const uint32_t names_bytes = ef_take_u32(&body);
    bundle->model_bytes = ef_take_u32(&body);
    take_quantizations(bundle, &body);
    take_scaling(bundle, &body);
    ef_cursor names = {ef_take(&body, names_bytes), names_bytes};
    bundle->features = ef_take_texts(&names, bundle->feature_count);
    bundle->labels = ef_take_texts(&names, bundle->label_count);
    if (!ef_used_up(names) || !sound_counts(bundle)) return false;
    const uint64_t test_bytes = (uint64_t)bundle->step_inputs * bundle->steps + bundle->label_count;
    bundle->tests = ef_take(&body, bundle->test_count * test_bytes);
    if (body.at) ef_take(&body, -(uint32_t)(body.at - bytes) % ALIGNMENT);
    bundle->model = ef_take(&body, bundle->model_bytes);
    return ef_used_up(body);
}

/* A section that is absent stays empty, and one of an unknown kind is passed over. */
static bool find_sections(ef_cursor *sections, const uint8_t *bytes, ef_cursor body) {
    const uint32_t end = BODY + body.left;
    uint32_t wanted = ef_take_u32(&body);
    for (uint32_t count = ef_take_u32(&body); count && body.at; count--) {
        const uint32_t kind = ef_take_u32(&body), offset = ef_take_u32(&body),
                       size = ef_take_u32(&body);
        if (offset % ALIGNMENT || offset > end || size > end - offset) return false;
        if (kind >= SECTION_KINDS || !(KNOWN_SECTIONS >> kind & 1)) continue;
        if (sections[kind].at) return false;
        sections[kind] = (ef_cursor){bytes + offset, size};
        wanted &= ~(1u << kind);
    }
    return body.at && !wanted;
}

static bool read_markers(ef_bundle *bundle, ef_cursor section) {
    bundle->markers = section.at;
    uint32_t start = ef_take_u32(&section);
    if (start) return false;
    for (uint32_t i = 0; i < bundle->feature_count; i++) {
        const uint32_t end = ef_take_u32(&section);
        if (end < start) return false;
        start = end;
    }
    ef_take(&section, 4 * (uint64_t)start);
    return ef_used_up(section);
}

static bool read_categories(ef_bundle *bundle, ef_cursor section) {
    ef_cursor entries = section;
    bundle->categories = ef_take(&section, CATEGORY_ENTRY_BYTES * (uint64_t)bundle->feature_count);
    const uint32_t keys_bytes = section.left;
    bundle->step_inputs = 0;
    for (uint32_t i = 0; i < bundle->feature_count; i++) {
        const uint32_t count = ef_take_u32(&entries), input = ef_take_u32(&entries);
        if (input != bundle->step_inputs || ef_take_u32(&entries) != keys_bytes - section.left) {
            return false;
        }
        ef_take_texts(&section, count);
        bundle->step_inputs += count ? count : 1;
    }
    return ef_used_up(section);
}

static bool read_folds(ef_bundle *bundle, ef_cursor section) {
    bundle->folds = (const char *)section.at;
    bundle->fold_count = count_texts(section) / 2;
    for (uint32_t i = 0; i < bundle->fold_count; i++) {
        if (!*ef_take_texts(&section, 2)) return false;
    }
    return ef_used_up(section);
}

static bool read_ranges(ef_bundle *bundle, ef_cursor section) {
    bundle->ranges = ef_take(&section, 8 * (uint64_t)bundle->feature_count);
    return ef_used_up(section);
}

/* The engine tells the two kinds of model apart by their first bytes. */
static bool read_network(ef_bundle *bundle, ef_cursor plain, ef_cursor packed) {
    ef_cursor section = plain.at ? plain : packed;
    take_quantizations(bundle, &section);
    bundle->model = section.at;
    bundle->model_bytes = section.left;
    return section.at && !(plain.at && packed.at);
}

static bool read_tests(ef_bundle *bundle, ef_cursor section) {
    bundle->test_count = ef_take_u32(&section);
    const uint32_t steps = bundle->raw_test_steps = ef_take_u32(&section);
    bundle->tolerance = ef_take_u32(&section);
    bundle->tests = section.at;
    if (!sound_counts(bundle) || !steps || steps > bundle->steps) return false;
    for (uint32_t test = 0; test < bundle->test_count; test++) {
        for (uint32_t i = 0; i < steps * bundle->feature_count && section.at; i++) {
            if (ef_bundle_feature(bundle, i % bundle->feature_count).category_count) {
                ef_take_texts(&section, 1);
            } else {
                ef_take(&section, 4);
            }
        }
        ef_take(&section, (uint64_t)steps * bundle->step_inputs + bundle->label_count);
    }
    return ef_used_up(section);
}

static bool read_format_2(ef_bundle *bundle, const uint8_t *bytes, ef_cursor body) {
    ef_cursor sections[SECTION_KINDS] = {0};
    if (!find_sections(sections, bytes, body)) return false;
    bundle->step_inputs = bundle->feature_count = ef_take_u32(&sections[FEATURES]);
    bundle->steps = ef_take_u32(&sections[FEATURES]);
    bundle->features = ef_take_texts(&sections[FEATURES], bundle->feature_count);
    if (!ef_used_up(sections[FEATURES]) ||
        (sections[MARKERS].at && !read_markers(bundle, sections[MARKERS])) ||
        (sections[CATEGORIES].at && !read_categories(bundle, sections[CATEGORIES])) ||
        (sections[FOLDS].at && !read_folds(bundle, sections[FOLDS])) ||
        (sections[RANGES].at && !read_ranges(bundle, sections[RANGES])) ||
        !read_network(bundle, sections[NETWORK], sections[PACKED_NETWORK])) {
        return false;
    }
    take_scaling(bundle, &sections[SCALING]);
    bundle->label_count = count_texts(sections[LABELS]);
    bundle->labels = ef_take_texts(&sections[LABELS], bundle->label_count);
    return ef_used_up(sections[SCALING]) && ef_used_up(sections[LABELS]) &&
           read_tests(bundle, sections[TESTS]);
}

static bool usable_scale(float scale) { return isfinite(scale) && scale > 0; }

static bool usable_quantization(float scale, int32_t zero_point) {
    return usable_scale(scale) && zero_point >= INT8_MIN && zero_point <= INT8_MAX;
}

static bool usable_numbers(const ef_bundle *bundle) {
    for (uint32_t i = 0; i < bundle->step_inputs; i++) {
        if (!isfinite(ef_f32(bundle->means + 4 * i))) return false;
        if (!usable_scale(ef_f32(bundle->scales + 4 * i))) return false;
    }
    return usable_quantization(bundle->input_scale, bundle->input_zero_point) &&
           usable_quantization(bundle->output_scale, bundle->output_zero_point);
}

ef_status ef_bundle_read(ef_bundle *bundle, const uint8_t *bytes, uint32_t room_bytes) {
    *bundle = (ef_bundle){0};
    if (room_bytes < EF_BUNDLE_HEADER_BYTES) return EF_TRUNCATED;
    EF_TRY(ef_bundle_read_header(&bundle->header, bytes));
    if (bundle->header.total_bytes > room_bytes) return EF_TRUNCATED;
    const ef_cursor body = {bytes + BODY, bundle->header.total_bytes - BODY - EF_SIGNATURE_BYTES};
    const bool whole = bundle->header.format == 1 ? read_format_1(bundle, bytes, body)
                                                  : read_format_2(bundle, bytes, body);
    return whole && usable_numbers(bundle) ? EF_OK : EF_DAMAGED_BUNDLE;
}

ef_feature ef_bundle_feature(const ef_bundle *bundle, uint32_t index) {
    ef_feature feature = {.first_input = index};
    if (bundle->markers) {
        const uint32_t start = ef_u32(bundle->markers + 4 * index);
        feature.marker_count = ef_u32(bundle->markers + 4 * (index + 1)) - start;
        feature.markers = bundle->markers + 4 * (bundle->feature_count + 1 + start);
    }
    if (bundle->categories) {
        const uint8_t *entry = bundle->categories + CATEGORY_ENTRY_BYTES * index;
        const uint8_t *keys = bundle->categories + CATEGORY_ENTRY_BYTES * bundle->feature_count;
        feature.category_count = ef_u32(entry);
        feature.first_input = ef_u32(entry + 4);
        feature.categories = (const char *)keys + ef_u32(entry + 8);
    }
    return feature;
}

const char *ef_next_name(const char *name) { return name + strlen(name) + 1; }

const char *ef_name_at(const char *names, uint32_t index) {
    while (index--) names = ef_next_name(names);
    return names;
}

bool ef_same_name(const char *a, const char *b) { return strcasecmp(a, b) == 0; }
