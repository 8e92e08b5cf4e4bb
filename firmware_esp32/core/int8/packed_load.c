/* Checking a packed kernel, so that no index leads outside its layer's inputs. */
#include "core/int8/packed.h"

bool ef_packed_take_header(ef_cursor *from, ef_packed *packed) {
    const uint8_t *header = ef_take(from, EF_PACKED_HEADER_BYTES);
    if (!header || !ef_take(from, header[2])) return false;
    *packed = ef_packed_at(header);
    return packed->layout >= EF_GROUPED && packed->layout <= EF_CODED;
}

/* A count and its entries, each of which starts with an index. NULL if they are not sound. */
static const uint8_t *take_entries(ef_cursor *from, uint32_t entry_bytes, int32_t length) {
    const uint8_t *count = ef_take(from, 1);
    if (!count || !ef_take(from, *count * entry_bytes)) return NULL;
    for (uint32_t i = 0; i < *count; i++) {
        if (count[1 + i * entry_bytes] >= length) return NULL;
    }
    return count;
}

static bool take_block(ef_cursor *from, const ef_packed *packed, int32_t length, int32_t *sum) {
    if (packed->layout == EF_LISTED) {
        const uint8_t *count = take_entries(from, 2, length);
        if (!count) return false;
        for (int32_t i = 1; i <= *count; i++) *sum = ef_wrapping_add(*sum, (int8_t)count[2 * i]);
        return true;
    }
    for (int32_t value = 0; value < packed->value_count; value++) {
        const uint8_t *count = take_entries(from, 1, length);
        if (!count) return false;
        *sum = ef_wrapping_add(*sum, *count * packed->values[value]);
    }
    return true;
}

static bool take_codes(ef_cursor *from, const ef_packed *packed, int32_t depth, int32_t *sum) {
    const uint8_t *codes = ef_take(from, (uint32_t)(depth + 1) / 2);
    if (!codes) return false;
    for (int32_t i = 0; i < depth; i++) {
        const int32_t code = codes[i / 2] >> (i % 2 * 4) & (EF_CODES - 1);
        if (code >= packed->value_count) return false;
        *sum = ef_wrapping_add(*sum, packed->values[code]);
    }
    return true;
}

bool ef_packed_take_row(ef_cursor *from, const ef_packed *packed, int32_t depth, int32_t *sum) {
    if (packed->layout == EF_CODED) return take_codes(from, packed, depth, sum);
    for (int32_t left = depth; left > 0; left -= packed->block_length) {
        const int32_t length = left < packed->block_length ? left : packed->block_length;
        if (!take_block(from, packed, length, sum)) return false;
    }
    return true;
}
