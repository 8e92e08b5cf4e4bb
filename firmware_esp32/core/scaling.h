/* From an input in its own unit to deviations from its mean, and from those to an int8 level. */
#pragma once

#include "core/bundle.h"

/* Not clipped. What is not finite counts as the mean, and so gives 0. */
float ef_scaled(const ef_bundle *bundle, uint32_t input, float value);

int8_t ef_level(const ef_bundle *bundle, float scaled);
