#pragma once

#include <stdbool.h>
#include <stdint.h>

/* An uncompressed P-256 point: 0x04, x and y. */
#define EF_KEY_BYTES 65

/* Whether a bundle ends in `key`'s ECDSA signature of the SHA-256 of all that comes before. */
bool ef_signed_by(const uint8_t key[EF_KEY_BYTES], const uint8_t *bundle, uint32_t total_bytes);
