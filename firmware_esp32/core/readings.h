/* A sensor's named readings, as a model's sample. */
#pragma once

#include "core/model.h"
#include "core/sensor.h"

/* The name of the first feature that the readings cannot supply, or NULL. */
const char *ef_readings_lack(const ef_model *model, ef_sensor sensor);

/* False if they lack a feature. */
bool ef_readings_set(ef_model *model, ef_sensor sensor);
