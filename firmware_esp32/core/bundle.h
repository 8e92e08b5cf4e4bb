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

/* Enough to refuse most unwanted bundles before any flash is erased for them. */
typedef struct {
    uint32_t format, total_bytes, version, arena_bytes;
    char name[EF_NAME_BYTES + 1];
    uint8_t key_id[EF_KEY_ID_BYTES];
} ef_bundle_header;

/* In each list of texts, one follows the NUL of the one before. */
typedef struct {
    ef_bundle_header header;
    uint32_t feature_count, steps, label_count, model_bytes;
    uint32_t step_inputs; /* One for each measurement, and one for each category. */
    const char *features, *labels;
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
    const uint8_t *tests;
} ef_bundle;

/* What a bundle says of one feature. With no categories, it is a measurement. */
typedef struct {
    uint32_t first_input, marker_count, category_count;
    const uint8_t *markers;
    const char *categories;
} ef_feature;

ef_status ef_bundle_read_header(ef_bundle_header *header, const uint8_t *bytes);

/* Check the structure of a bundle that starts `room_bytes` of memory. The signature is apart. */
ef_status ef_bundle_read(ef_bundle *bundle, const uint8_t *bytes, uint32_t room_bytes);

ef_feature ef_bundle_feature(const ef_bundle *bundle, uint32_t index);

const char *ef_next_name(const char *name);
const char *ef_name_at(const char *names, uint32_t index);

/* Features match by name, whatever the case of their ASCII letters. */
bool ef_same_name(const char *a, const char *b);
