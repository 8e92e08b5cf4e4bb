/* A bundle of either format, read where it lies. docs/bundle.md gives its bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/cursor.h"
#include "core/status.h"

#define EF_BUNDLE_HEADER_BYTES 104 /* What must have come before a header is read. */
#define EF_SIGNATURE_BYTES 64
#define EF_NAME_BYTES 32
#define EF_KEY_ID_BYTES 8
#define EF_MAX_SMOOTH 32
#define EF_MAX_TEST_SAMPLES 32
#define EF_LEVEL_FEATURES 4  /* All that a signal of a short window gives. */
#define EF_SHAPE_FEATURES 10 /* What a longer one gives, with those and before its bands. */

/* Enough to refuse most unwanted bundles before any flash is erased for them. */
typedef struct {
    uint32_t format, total_bytes, version, arena_bytes;
    char name[EF_NAME_BYTES + 1];
    uint8_t key_id[EF_KEY_ID_BYTES];
} ef_bundle_header;

typedef enum { EF_RAW, EF_SUMMARY, EF_MEL } ef_feature_kind;

/* All 0 without a window. */
typedef struct {
    uint32_t window, stride, smooth;
    ef_feature_kind features;
    float rate_hz; /* 0 if it is not known. */
    uint32_t fft_size, bands, vectors;
    const uint8_t *edges;           /* Of the bands, in bins. */
    const uint8_t *gains, *offsets; /* Of each vector's axes. */
    uint32_t last_axis;             /* Of the model's input. The next two run along it. */
    const uint8_t *means, *scales;
} ef_windowing;

/* All 0 unless the model detects anomalies. */
typedef struct {
    uint32_t span, kept_rows;
    bool own_drift;
    float false_alarms;
    const uint8_t *inputs; /* See `ef_bundle_input`. */
    const uint8_t *matrix; /* Column by column. */
} ef_detector;

/* In each list of texts, one follows the NUL of the one before. */
typedef struct {
    ef_bundle_header header;
    uint32_t feature_count, steps, output_count, model_bytes;
    uint32_t step_inputs; /* One for each measurement, and one for each category. */
    uint32_t input_count; /* Of the network or the detector. */
    const char *features;
    const char *labels; /* One for each output, or NULL unless the model classifies. */
    float target_mean, target_scale;
    ef_windowing windowing;
    ef_detector detector;
    const uint8_t *markers, *categories; /* NULL without any. See `ef_bundle_feature`. */
    const uint8_t *ranges;               /* Two f32 for each feature, or NULL. */
    const char *folds;
    uint32_t fold_count;
    const uint8_t *means, *scales; /* Along a step's inputs. */
    float input_scale, output_scale;
    int32_t input_zero_point, output_zero_point;
    const uint8_t *model;
    uint32_t test_count, tolerance;
    uint32_t raw_test_steps; /* 0 where the tests start from levels. */
    uint32_t checked_every;  /* The tests of a series check every Nth input. */
    const uint8_t *tests;
} ef_bundle;

/* What a bundle says of one feature. With no categories, it is a measurement. */
typedef struct {
    uint32_t first_input, marker_count, category_count;
    const uint8_t *markers;
    const char *categories;
} ef_feature;

/* What an anomaly model says of one of its inputs. */
typedef struct {
    uint32_t key;
    float origin_mean, origin_scale;
    float floors[2]; /* The least deviation of its level, and of its change. */
    bool drifting;
    uint32_t source_count, sources[3]; /* The features that it is made from. */
} ef_detector_input;

ef_status ef_bundle_read_header(ef_bundle_header *header, const uint8_t *bytes);

/* Check the structure of a bundle that starts `room_bytes` of memory. The signature is apart. */
ef_status ef_bundle_read(ef_bundle *bundle, const uint8_t *bytes, uint32_t room_bytes);

ef_feature ef_bundle_feature(const ef_bundle *bundle, uint32_t index);
ef_detector_input ef_bundle_input(const ef_bundle *bundle, uint32_t index);

/* Whether an answer depends on earlier samples. */
static inline bool ef_bundle_has_series(const ef_bundle *bundle) {
    return bundle->windowing.window || bundle->detector.matrix;
}

static inline uint32_t ef_signal_features(const ef_windowing *windowing) {
    return windowing->bands ? EF_SHAPE_FEATURES + windowing->bands : EF_LEVEL_FEATURES;
}

static inline uint32_t ef_mel_frames(const ef_windowing *windowing) {
    return 2 * windowing->window / windowing->fft_size - 1;
}

static inline uint32_t ef_bundle_checked_inputs(const ef_bundle *bundle) {
    return (bundle->input_count - 1) / bundle->checked_every + 1;
}

static inline uint64_t ef_bundle_series_test_bytes(const ef_bundle *bundle) {
    const uint32_t result_bytes = bundle->detector.matrix ? 8 : bundle->output_count;
    return 8 * (uint64_t)ef_bundle_checked_inputs(bundle) + result_bytes;
}

const char *ef_next_name(const char *name);
const char *ef_name_at(const char *names, uint32_t index);

/* Features match by name, whatever the case of their ASCII letters. */
bool ef_same_name(const char *a, const char *b);
