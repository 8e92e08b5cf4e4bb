#include "core/int8/packed_file.h"

#include <string.h>

bool ef_is_packed_file(const uint8_t *bytes, uint32_t size) {
    return size >= 4 && memcmp(bytes, "EFP1", 4) == 0;
}

/* The next `count` elements, with `at` moved past them. */
static ef_vector take(ef_flatbuffer *file, uint32_t *at, uint32_t count, unsigned element_bytes) {
    const ef_vector taken = ef_fb_span(file, *at, count, element_bytes);
    *at += taken.count * element_bytes;
    return taken;
}

static uint32_t take_word(ef_flatbuffer *file, uint32_t *at) {
    return ef_fb_word_at(file, take(file, at, 1, 4), 0);
}

void ef_packed_file_open(ef_tflite *model) {
    ef_flatbuffer *file = &model->file;
    uint32_t at = 4;
    model->input = take_word(file, &at);
    model->output = take_word(file, &at);
    const uint32_t tensors = take_word(file, &at), operators = take_word(file, &at);
    model->tensors = take(file, &at, tensors, 4);
    model->operators = take(file, &at, operators, 4);
}

void ef_packed_file_operator(ef_tflite *model, uint32_t index, ef_operator *op) {
    ef_flatbuffer *file = &model->file;
    uint32_t at = ef_fb_table_at(file, model->operators, index);
    const uint32_t head = take_word(file, &at);
    op->code = head & 0xffff;
    op->output = take_word(file, &at);
    op->inputs = take(file, &at, head >> 16 & 0xff, 4);
    op->options = head >> 24 ? ef_fb_table_at(file, take(file, &at, 1, 4), 0) : 0;
}

ef_stored_tensor ef_packed_file_tensor(ef_tflite *model, uint32_t index) {
    ef_flatbuffer *file = &model->file;
    uint32_t at = ef_fb_table_at(file, model->tensors, index);
    const uint32_t head = take_word(file, &at);
    const uint32_t scales = take_word(file, &at), data_bytes = take_word(file, &at);
    ef_stored_tensor stored = {
        .type = head & 0xff,
        .zero_point = (int8_t)(head >> 16),
        .scales_axis = head >> 24,
    };
    stored.shape = take(file, &at, head >> 8 & 0xff, 4);
    stored.scales = take(file, &at, scales, 4);
    stored.data = take(file, &at, data_bytes, 1);
    return stored;
}
