#include "core/int8/flatbuffer.h"

static uint32_t damaged(ef_flatbuffer *file) {
    file->damaged = true;
    return 0;
}

static uint32_t number(ef_flatbuffer *file, uint32_t at, unsigned width_bytes) {
    if (at > file->size || file->size - at < width_bytes) return damaged(file);
    uint32_t value = 0;
    while (width_bytes--) value = value << 8 | file->bytes[at + width_bytes];
    return value;
}

static uint32_t follow(ef_flatbuffer *file, uint32_t at) {
    const uint32_t distance = number(file, at, 4);
    if (distance == 0 || distance >= file->size - at) return damaged(file);
    return at + distance;
}

static uint32_t field_position(ef_flatbuffer *file, uint32_t table, unsigned field) {
    if (!table) return 0;
    const uint32_t vtable = table - number(file, table, 4);
    const uint32_t entry = 4 + 2 * field;
    if (entry + 2 > number(file, vtable, 2)) return 0;
    const uint32_t offset = number(file, vtable + entry, 2);
    return offset ? table + offset : 0;
}

uint32_t ef_fb_root(ef_flatbuffer *file) { return follow(file, 0); }

uint32_t ef_fb_scalar(ef_flatbuffer *file, uint32_t table, unsigned field, unsigned width_bytes,
                      uint32_t if_absent) {
    const uint32_t at = field_position(file, table, field);
    return at ? number(file, at, width_bytes) : if_absent;
}

uint32_t ef_fb_table(ef_flatbuffer *file, uint32_t table, unsigned field) {
    const uint32_t at = field_position(file, table, field);
    return at ? follow(file, at) : 0;
}

ef_vector ef_fb_vector(ef_flatbuffer *file, uint32_t table, unsigned field,
                       unsigned element_bytes) {
    const uint32_t at = ef_fb_table(file, table, field);
    return ef_fb_span(file, at + 4, at ? number(file, at, 4) : 0, element_bytes);
}

ef_vector ef_fb_span(ef_flatbuffer *file, uint32_t at, uint32_t count, unsigned element_bytes) {
    if (count == 0) return (ef_vector){0, 0};
    if (at > file->size || count > (file->size - at) / element_bytes) {
        return (ef_vector){0, damaged(file)};
    }
    return (ef_vector){at, count};
}

uint32_t ef_fb_word_at(ef_flatbuffer *file, ef_vector vector, uint32_t index) {
    return index < vector.count ? number(file, vector.at + 4 * index, 4) : damaged(file);
}

uint32_t ef_fb_table_at(ef_flatbuffer *file, ef_vector vector, uint32_t index) {
    return index < vector.count ? follow(file, vector.at + 4 * index) : damaged(file);
}
