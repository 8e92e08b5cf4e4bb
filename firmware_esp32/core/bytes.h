/* Little-endian numbers at any address: Xtensa cores fault on an unaligned load. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t ef_u32(const uint8_t *at) {
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline float ef_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float ef_f32(const uint8_t *at) { return ef_float_from_bits(ef_u32(at)); }
