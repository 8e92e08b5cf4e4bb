/* A bundle, read where it lies. docs/bundle.md gives its bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/status.h"

#define EF_BUNDLE_HEADER_BYTES 104
#define EF_SIGNATURE_BYTES 64
#define EF_NAME_BYTES 32
#define EF_KEY_ID_BYTES 8

/* Enough to refuse most unwanted bundles before any flash is erased for them. */
typedef struct {
    uint32_t total_bytes, version, arena_bytes;
    char name[EF_NAME_BYTES + 1];
    uint8_t key_id[EF_KEY_ID_BYTES];
} ef_bundle_header;

typedef struct {
    ef_bundle_header header;
    uint32_t feature_count, steps, label_count, test_count, tolerance, model_bytes;
    float input_scale, output_scale;
    int32_t input_zero_point, output_zero_point;
    const uint8_t *means, *scales;
    const char *features, *labels; /* Each name follows the NUL of the one before. */
    const int8_t *tests;
    const uint8_t *model;
} ef_bundle;

ef_status ef_bundle_read_header(ef_bundle_header *header, const uint8_t *bytes);

/* Check the structure of a bundle that starts `room_bytes` of memory. The signature is apart. */
ef_status ef_bundle_read(ef_bundle *bundle, const uint8_t *bytes, uint32_t room_bytes);

const char *ef_next_name(const char *name);

/* Features match by name, whatever the case of their ASCII letters. */
bool ef_same_name(const char *a, const char *b);
