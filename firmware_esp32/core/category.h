/* Which of a feature's categories a cell's text, or a sensor's code, stands for. */
#pragma once

#include "core/bundle.h"

#define EF_MAX_CATEGORY_BYTES 255
#define EF_NO_CATEGORY UINT32_MAX

/* Letter case and spacing make no difference, and neither does writing 1 as 01 or 1.0. */
uint32_t ef_category_of_text(const ef_bundle *bundle, const ef_feature *feature, const char *text);

uint32_t ef_category_of_code(const ef_feature *feature, float code);
