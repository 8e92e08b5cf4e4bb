/* A packed model: what the engine reads of a .tflite file, in under half the bytes, and with
 * kernels that may be packed. docs/bundle.md gives its bytes. tflite.c checks what these read. */
#pragma once

#include "core/int8/tflite.h"

bool ef_is_packed_file(const uint8_t *bytes, uint32_t size);

void ef_packed_file_open(ef_tflite *model);
void ef_packed_file_operator(ef_tflite *model, uint32_t index, ef_operator *op);
ef_stored_tensor ef_packed_file_tensor(ef_tflite *model, uint32_t index);
