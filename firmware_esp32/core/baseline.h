/* What is normal for this device, and its two copies in flash. docs/bundle.md gives the bytes.
 *
 * A new baseline goes into the copy that is not in use, and its first four bytes are written last.
 * Only then is the old one struck out, so a power cut at any point leaves one of them whole.
 */
#pragma once

#include "core/platform.h"
#include "core/status.h"

#define EF_BASELINE_BYTES (EF_BASELINE_AREA_BYTES / 2)

/* Each pair is of the level and then of the change, in the scaling that it was learnt with. */
typedef struct {
    uint32_t key;
    float origin_mean, origin_scale;
    float mean[2], deviation[2];
    float drift;
} ef_usual;

typedef struct {
    char magic[4];
    uint32_t checksum; /* Of all that follows it. */
    uint32_t sequence;
    char model[32]; /* It belongs to a name, and outlasts every version. */
    uint32_t rows, span, inputs;
    uint32_t kept_rows, candidates; /* The most distant rows, and how many they were chosen from. */
    ef_usual usual[];               /* After these come each kept row's signals. */
} ef_baseline;

static inline uint64_t ef_baseline_bytes(uint32_t inputs, uint32_t kept_rows) {
    return sizeof(ef_baseline) + (uint64_t)inputs * (sizeof(ef_usual) + 8 * (uint64_t)kept_rows);
}

static inline float *ef_baseline_row(const ef_baseline *baseline, uint32_t row) {
    return (float *)(baseline->usual + baseline->inputs) + 2 * baseline->inputs * row;
}

/* Whether its counts are possible, and fit a copy. The checksum can then be worked out. */
bool ef_baseline_fits(const ef_baseline *baseline);
uint32_t ef_baseline_checksum(const ef_baseline *baseline);

/* EF_OK, EF_NO_BASELINE or EF_DAMAGED_BASELINE. */
ef_status ef_baseline_find(const ef_flash *flash, const char *model, const ef_baseline **found);

/* Fills in the members up to `model`. If it fails, the old baseline or this one is in force. */
ef_status ef_baseline_store(const ef_flash *flash, const char *model, ef_baseline *baseline);
