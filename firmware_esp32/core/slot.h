/* A flash slot: one sector that records how far a download has come, and then the bundle.
 *
 * The record is only ever added to, and each entry is written after what it vouches for. So
 * whichever write or erase loses power, the record claims no more than is true.
 */
#pragma once

#include "core/platform.h"

#define EF_MAX_BUNDLE_BYTES (EF_SLOT_BYTES - EF_SECTOR_BYTES)

/* The size of the largest bundle that a slot holds. */
uint32_t ef_slot_room_bytes(const ef_flash *flash);

const uint8_t *ef_slot_bundle(const ef_flash *flash, int slot);
/* Of the bundle that the slot holds or was receiving. Empty if there is none. */
const char *ef_slot_etag(const ef_flash *flash, int slot);
bool ef_slot_accepted(const ef_flash *flash, int slot);
/* How much of an unfinished download is there for certain. */
uint32_t ef_slot_received_bytes(const ef_flash *flash, int slot);

bool ef_slot_forget(const ef_flash *flash, int slot);
bool ef_slot_begin(const ef_flash *flash, int slot, const char *etag);
/* Write the next bytes of the bundle, which do not cross the end of a sector. */
bool ef_slot_append(const ef_flash *flash, int slot, uint32_t offset, const uint8_t *bytes,
                    uint32_t count);
/* The write that switches models. */
bool ef_slot_accept(const ef_flash *flash, int slot);
