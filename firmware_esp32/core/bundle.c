#include "core/bundle.h"

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <strings.h>

#include "core/baseline.h"

#define ALIGNMENT 16
#define MAX_TESTS 8
#define CATEGORY_ENTRY_BYTES 12
#define DETECTOR_INPUT_BYTES 40
#define MAX_WINDOW (1u << 16)
#define MAX_STRIDE (1u << 24)
#define MAX_BANDS 1024
#define LEAST_FFT_SIZE 8
#define LARGEST_OFFSET 1e15f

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
enum { WINDOW = 8, TARGET, DETECTOR, SERIES_TESTS };
enum { PACKED_NETWORK = 16, RANGES };
#define SECTION_KINDS 32
#define KNOWN_SECTIONS 0x30fffu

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

static bool set_input_count(ef_bundle *bundle, uint64_t count) {
    bundle->input_count = (uint32_t)count;
    return count && count <= UINT32_MAX;
}

static bool sound_test_count(const ef_bundle *bundle) {
    return bundle->test_count && bundle->test_count <= MAX_TESTS;
}

static bool read_format_1(ef_bundle *bundle, const uint8_t *bytes, ef_cursor body) {
    bundle->step_inputs = bundle->feature_count = ef_take_u32(&body);
    bundle->steps = ef_take_u32(&body);
    bundle->output_count = ef_take_u32(&body);
    bundle->test_count = ef_take_u32(&body);
    bundle->tolerance = ef_take_u32(&body);
    const uint32_t names_bytes = ef_take_u32(&body);
    bundle->model_bytes = ef_take_u32(&body);
    take_quantizations(bundle, &body);
    take_scaling(bundle, &body);
    ef_cursor names = {ef_take(&body, names_bytes), names_bytes};
    bundle->features = ef_take_texts(&names, bundle->feature_count);
    bundle->labels = ef_take_texts(&names, bundle->output_count);
    if (!ef_used_up(names) || !bundle->output_count || !sound_test_count(bundle) ||
        !set_input_count(bundle, (uint64_t)bundle->step_inputs * bundle->steps)) {
        return false;
    }
    const uint64_t test_bytes = (uint64_t)bundle->input_count + bundle->output_count;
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

static bool usable_scale(float scale) { return isfinite(scale) && scale > 0; }

static bool usable_scaling(const uint8_t *means, const uint8_t *scales, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        if (!isfinite(ef_f32(means + 4 * i)) || !usable_scale(ef_f32(scales + 4 * i))) return false;
    }
    return true;
}

static bool within(const uint8_t *values, uint32_t count, float limit) {
    for (uint32_t i = 0; i < count; i++) {
        if (!(fabsf(ef_f32(values + 4 * i)) <= limit)) return false;
    }
    return true;
}

/* The number of the model's inputs, or 0 if the sizes do not suit the kind of features. */
static uint64_t count_features(ef_windowing *windowing, uint32_t kind, uint32_t channels) {
    const uint32_t size = windowing->fft_size, bands = windowing->bands;
    const uint32_t vectors = windowing->vectors;
    const bool sound_size = size >= LEAST_FFT_SIZE && size <= MAX_WINDOW && !(size & (size - 1));
    if (bands ? !sound_size || bands > MAX_BANDS : size || vectors) return 0;
    if (kind == EF_RAW && !bands) return (uint64_t)windowing->window * channels;
    if (kind == EF_SUMMARY && (!bands || size >= windowing->window) && vectors <= channels / 3) {
        windowing->features = EF_SUMMARY;
        const uint64_t count =
            ((uint64_t)channels + vectors) * ef_signal_features(windowing) + 3 * vectors;
        windowing->last_axis = (uint32_t)count;
        return count;
    }
    if (kind != EF_MEL || !bands || size > windowing->window || vectors) return 0;
    windowing->features = EF_MEL;
    windowing->last_axis = bands * channels;
    return (uint64_t)ef_mel_frames(windowing) * bands * channels;
}

static bool read_window(ef_bundle *bundle, ef_cursor section) {
    ef_windowing *own = &bundle->windowing;
    own->window = ef_take_u32(&section);
    own->stride = ef_take_u32(&section);
    own->smooth = ef_take_u32(&section);
    const uint32_t kind = ef_take_u32(&section);
    own->rate_hz = ef_take_f32(&section);
    own->fft_size = ef_take_u32(&section);
    own->bands = ef_take_u32(&section);
    own->vectors = ef_take_u32(&section);
    if (bundle->steps != 1 || own->window < 2 || own->window > MAX_WINDOW || !own->stride ||
        own->stride > MAX_STRIDE || !own->smooth || own->smooth > EF_MAX_SMOOTH ||
        !(own->rate_hz == 0 || usable_scale(own->rate_hz)) ||
        !set_input_count(bundle, count_features(own, kind, bundle->step_inputs))) {
        return false;
    }
    own->edges = ef_take(&section, own->bands ? 4 * (own->bands + 1 + (kind == EF_MEL)) : 0);
    own->gains = ef_take(&section, 12 * (uint64_t)own->vectors);
    own->offsets = ef_take(&section, 12 * (uint64_t)own->vectors);
    own->means = ef_take(&section, 4 * (uint64_t)own->last_axis);
    own->scales = ef_take(&section, 4 * (uint64_t)own->last_axis);
    return ef_used_up(section) && within(own->gains, 3 * own->vectors, 1) &&
           within(own->offsets, 3 * own->vectors, LARGEST_OFFSET) &&
           usable_scaling(own->means, own->scales, own->last_axis);
}

static bool read_labels(ef_bundle *bundle, ef_cursor section) {
    bundle->output_count = count_texts(section);
    bundle->labels = ef_take_texts(&section, bundle->output_count);
    return ef_used_up(section) && bundle->output_count;
}

static bool read_target(ef_bundle *bundle, ef_cursor section) {
    bundle->output_count = 1;
    bundle->target_mean = ef_take_f32(&section);
    bundle->target_scale = ef_take_f32(&section);
    ef_take_texts(&section, 1);
    return ef_used_up(section) && isfinite(bundle->target_mean) &&
           usable_scale(bundle->target_scale);
}

static bool usable_input(const ef_bundle *bundle, ef_detector_input input) {
    if (!input.source_count || input.source_count > 3) return false;
    for (uint32_t i = 0; i < input.source_count; i++) {
        if (input.sources[i] >= bundle->feature_count) return false;
    }
    return isfinite(input.origin_mean) && usable_scale(input.origin_scale) &&
           usable_scale(input.floors[0]) && usable_scale(input.floors[1]);
}

static bool read_detector(ef_bundle *bundle, ef_cursor section) {
    ef_detector *own = &bundle->detector;
    const uint32_t inputs = bundle->input_count;
    if (bundle->steps != 1 || inputs > EF_BASELINE_BYTES) return false;
    own->span = ef_take_u32(&section);
    own->kept_rows = ef_take_u32(&section);
    own->own_drift = ef_take_u32(&section);
    own->false_alarms = ef_take_f32(&section);
    own->inputs = ef_take(&section, DETECTOR_INPUT_BYTES * inputs);
    own->matrix = ef_take(&section, 4 * (uint64_t)inputs * inputs);
    if (!ef_used_up(section) || !own->span || own->span > EF_MAX_SMOOTH || !own->kept_rows ||
        ef_baseline_bytes(inputs, own->kept_rows) > EF_BASELINE_BYTES ||
        !(own->false_alarms >= 0 && own->false_alarms <= 1)) {
        return false;
    }
    for (uint32_t i = 0; i < inputs; i++) {
        if (!usable_input(bundle, ef_bundle_input(bundle, i))) return false;
    }
    return within(own->matrix, inputs * inputs, FLT_MAX);
}

/* A model has exactly one of labels, a target and a detector, and only the last has no network. */
static bool read_model(ef_bundle *bundle, const ef_cursor *sections) {
    const ef_cursor plain = sections[NETWORK], packed = sections[PACKED_NETWORK];
    if (!!sections[LABELS].at + !!sections[TARGET].at + !!sections[DETECTOR].at != 1) return false;
    if (sections[DETECTOR].at) {
        return !plain.at && !packed.at && read_detector(bundle, sections[DETECTOR]);
    }
    return read_network(bundle, plain, packed) &&
           (sections[LABELS].at ? read_labels(bundle, sections[LABELS])
                                : read_target(bundle, sections[TARGET]));
}

static void take_raw_steps(const ef_bundle *bundle, ef_cursor *from) {
    for (uint32_t step = 0; step < bundle->raw_test_steps && from->at; step++) {
        for (uint32_t i = 0; i < bundle->feature_count; i++) {
            if (ef_bundle_feature(bundle, i).category_count) {
                ef_take_texts(from, 1);
            } else {
                ef_take(from, 4);
            }
        }
    }
}

static bool take_test_counts(ef_bundle *bundle, ef_cursor *from, uint32_t most_steps) {
    bundle->test_count = ef_take_u32(from);
    bundle->raw_test_steps = ef_take_u32(from);
    bundle->tolerance = ef_take_u32(from);
    return sound_test_count(bundle) && bundle->raw_test_steps &&
           bundle->raw_test_steps <= most_steps;
}

static bool read_tests(ef_bundle *bundle, ef_cursor section) {
    if (!take_test_counts(bundle, &section, bundle->steps)) return false;
    bundle->tests = section.at;
    for (uint32_t test = 0; test < bundle->test_count; test++) {
        take_raw_steps(bundle, &section);
        ef_take(&section,
                (uint64_t)bundle->raw_test_steps * bundle->step_inputs + bundle->output_count);
    }
    return ef_used_up(section);
}

static bool read_series_tests(ef_bundle *bundle, ef_cursor section) {
    if (!take_test_counts(bundle, &section, EF_MAX_TEST_SAMPLES)) return false;
    bundle->checked_every = ef_take_u32(&section);
    bundle->tests = section.at;
    if (!bundle->checked_every) return false;
    take_raw_steps(bundle, &section);
    ef_take(&section, bundle->test_count * ef_bundle_series_test_bytes(bundle));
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
        !set_input_count(bundle, (uint64_t)bundle->step_inputs * bundle->steps) ||
        (sections[WINDOW].at && !read_window(bundle, sections[WINDOW])) ||
        !read_model(bundle, sections)) {
        return false;
    }
    take_scaling(bundle, &sections[SCALING]);
    return ef_used_up(sections[SCALING]) &&
           (ef_bundle_has_series(bundle) ? read_series_tests(bundle, sections[SERIES_TESTS])
                                         : read_tests(bundle, sections[TESTS]));
}

static bool usable_quantization(float scale, int32_t zero_point) {
    return usable_scale(scale) && zero_point >= INT8_MIN && zero_point <= INT8_MAX;
}

static bool usable_numbers(const ef_bundle *bundle) {
    if (!usable_scaling(bundle->means, bundle->scales, bundle->step_inputs)) return false;
    return bundle->detector.matrix ||
           (usable_quantization(bundle->input_scale, bundle->input_zero_point) &&
            usable_quantization(bundle->output_scale, bundle->output_zero_point));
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

ef_detector_input ef_bundle_input(const ef_bundle *bundle, uint32_t index) {
    const uint8_t *at = bundle->detector.inputs + DETECTOR_INPUT_BYTES * index;
    return (ef_detector_input){
        .key = ef_u32(at),
        .origin_mean = ef_f32(at + 4),
        .origin_scale = ef_f32(at + 8),
        .floors = {ef_f32(at + 12), ef_f32(at + 16)},
        .drifting = ef_u32(at + 20),
        .source_count = ef_u32(at + 24),
        .sources = {ef_u32(at + 28), ef_u32(at + 32), ef_u32(at + 36)},
    };
}

const char *ef_next_name(const char *name) { return name + strlen(name) + 1; }

const char *ef_name_at(const char *names, uint32_t index) {
    while (index--) names = ef_next_name(names);
    return names;
}

bool ef_same_name(const char *a, const char *b) { return strcasecmp(a, b) == 0; }
