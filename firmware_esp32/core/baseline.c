#include "core/baseline.h"

#include "core/bundle.h"

#define NO_COPY (-1)

_Static_assert(sizeof(ef_baseline) == 64 && sizeof(ef_usual) == 32, "the stored layout");

/* The digit is the version of this layout. */
static const char magic[] = "EFB1";

bool ef_baseline_fits(const ef_baseline *baseline) {
    return baseline->span && baseline->span <= EF_MAX_SMOOTH && baseline->inputs &&
           baseline->inputs <= EF_BASELINE_BYTES &&
           ef_baseline_bytes(baseline->inputs, baseline->kept_rows) <= EF_BASELINE_BYTES;
}

/* CRC-32, as zlib has it. */
uint32_t ef_baseline_checksum(const ef_baseline *baseline) {
    const uint8_t *bytes = (const uint8_t *)baseline;
    const uint32_t end = (uint32_t)ef_baseline_bytes(baseline->inputs, baseline->kept_rows);
    uint32_t sum = UINT32_MAX;
    for (uint32_t i = offsetof(ef_baseline, sequence); i < end; i++) {
        sum ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320u : 0);
    }
    return ~sum;
}

static uint32_t offset_of(int copy) { return (uint32_t)copy * EF_BASELINE_BYTES; }

static const ef_baseline *copy_in(const ef_flash *flash, int copy) {
    return (const ef_baseline *)(flash->mapped[EF_BASELINE_AREA] + offset_of(copy));
}

static bool is_marked(const ef_baseline *copy) { return memcmp(copy->magic, magic, 4) == 0; }

static bool is_whole(const ef_baseline *copy) {
    return is_marked(copy) && ef_baseline_fits(copy) &&
           copy->checksum == ef_baseline_checksum(copy);
}

static int copy_in_force(const ef_flash *flash) {
    const ef_baseline *first = copy_in(flash, 0), *second = copy_in(flash, 1);
    if (!is_whole(first)) return is_whole(second) ? 1 : NO_COPY;
    return is_whole(second) && second->sequence > first->sequence;
}

ef_status ef_baseline_find(const ef_flash *flash, const char *model, const ef_baseline **found) {
    const int copy = copy_in_force(flash);
    if (copy == NO_COPY) {
        const bool marked = is_marked(copy_in(flash, 0)) || is_marked(copy_in(flash, 1));
        return marked ? EF_DAMAGED_BASELINE : EF_NO_BASELINE;
    }
    *found = copy_in(flash, copy);
    return strncmp((*found)->model, model, sizeof(*found)->model) == 0 ? EF_OK : EF_NO_BASELINE;
}

ef_status ef_baseline_store(const ef_flash *flash, const char *model, ef_baseline *baseline) {
    const int old = copy_in_force(flash), new = old == 0;
    const uint32_t at = offset_of(new);
    const uint32_t bytes = (uint32_t)ef_baseline_bytes(baseline->inputs, baseline->kept_rows);
    baseline->sequence = old == NO_COPY ? 1 : copy_in(flash, old)->sequence + 1;
    memset(baseline->model, 0, sizeof baseline->model);
    memcpy(baseline->model, model, strnlen(model, sizeof baseline->model));
    baseline->checksum = ef_baseline_checksum(baseline);
    memcpy(baseline->magic, magic, 4);
    for (uint32_t offset = 0; offset < bytes; offset += EF_SECTOR_BYTES) {
        if (!flash->erase_sector(EF_BASELINE_AREA, at + offset)) return EF_FLASH_FAILED;
    }
    const bool stored =
        flash->write(EF_BASELINE_AREA, at + 4, (const uint8_t *)baseline + 4, bytes - 4) &&
        flash->write(EF_BASELINE_AREA, at, baseline->magic, 4) && is_whole(copy_in(flash, new));
    if (!stored) return EF_FLASH_FAILED;
    /* Were it left, damage to the new copy would bring the old one back in silence. */
    const uint32_t zero = 0;
    if (!is_marked(copy_in(flash, !new))) return EF_OK;
    return flash->write(EF_BASELINE_AREA, offset_of(!new), &zero, 4) ? EF_OK : EF_FLASH_FAILED;
}
