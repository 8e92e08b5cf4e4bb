#include "core/slot.h"

#include <string.h>

/* Offsets in the record. There is a mark for each sector of the bundle that is whole. */
enum { ETAG_AT = 0, BEGUN_AT = EF_ETAG_BYTES, ACCEPTED_AT = BEGUN_AT + 4, MARKS_AT = 128 };

/* The digit is the version of this layout. */
static const char begun[] = "EFS1", accepted[] = "LIVE";

static bool has_entry(const ef_flash *flash, int slot, uint32_t at, const char *entry) {
    return memcmp(flash->mapped[slot] + at, entry, 4) == 0;
}

uint32_t ef_slot_room_bytes(const ef_flash *flash) { return flash->slot_bytes - EF_SECTOR_BYTES; }

const uint8_t *ef_slot_bundle(const ef_flash *flash, int slot) {
    return flash->mapped[slot] + EF_SECTOR_BYTES;
}

const char *ef_slot_etag(const ef_flash *flash, int slot) {
    if (!has_entry(flash, slot, BEGUN_AT, begun)) return "";
    const char *etag = (const char *)flash->mapped[slot] + ETAG_AT;
    /* No signature covers it, and it goes into a request. */
    int length = 0;
    while (length < EF_ETAG_BYTES - 1 && etag[length] > ' ' && etag[length] <= '~') length++;
    return etag[length] == '\0' ? etag : "";
}

bool ef_slot_accepted(const ef_flash *flash, int slot) {
    return has_entry(flash, slot, BEGUN_AT, begun) && has_entry(flash, slot, ACCEPTED_AT, accepted);
}

uint32_t ef_slot_received_bytes(const ef_flash *flash, int slot) {
    /* A half-written acceptance cannot be trusted to take a second write. */
    if (!*ef_slot_etag(flash, slot) || !has_entry(flash, slot, ACCEPTED_AT, "\xff\xff\xff\xff")) {
        return 0;
    }
    uint32_t bytes = 0;
    for (const uint8_t *mark = flash->mapped[slot] + MARKS_AT; *mark != 0xff; mark++) {
        bytes += EF_SECTOR_BYTES;
        if (bytes >= ef_slot_room_bytes(flash)) return 0;
    }
    return bytes;
}

bool ef_slot_forget(const ef_flash *flash, int slot) { return flash->erase_sector(slot, 0); }

bool ef_slot_begin(const ef_flash *flash, int slot, const char *etag) {
    return ef_slot_forget(flash, slot) &&
           flash->write(slot, ETAG_AT, etag, (uint32_t)strlen(etag) + 1) &&
           flash->write(slot, BEGUN_AT, begun, 4);
}

bool ef_slot_append(const ef_flash *flash, int slot, uint32_t offset, const uint8_t *bytes,
                    uint32_t count) {
    const uint32_t at = EF_SECTOR_BYTES + offset;
    if (offset % EF_SECTOR_BYTES == 0) {
        /* Marking a sector only when the next one starts leaves a resume something to ask for. */
        const uint8_t mark = 0;
        const uint32_t whole = offset / EF_SECTOR_BYTES;
        if (whole && !flash->write(slot, MARKS_AT + whole - 1, &mark, 1)) return false;
        if (!flash->erase_sector(slot, at)) return false;
    }
    return flash->write(slot, at, bytes, count);
}

bool ef_slot_accept(const ef_flash *flash, int slot) {
    return flash->write(slot, ACCEPTED_AT, accepted, 4) && ef_slot_accepted(flash, slot);
}
