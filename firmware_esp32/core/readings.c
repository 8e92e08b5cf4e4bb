#include "core/readings.h"

static const ef_reading *reading_for(const ef_model *model, ef_sensor sensor, uint32_t index,
                                     const char *name) {
    const uint32_t steps = ef_model_sample_steps(model);
    const bool takes_text = steps == 1 && ef_bundle_feature(&model->bundle, index).category_count;
    for (size_t i = 0; i < sensor.count; i++) {
        const ef_reading *reading = &sensor.readings[i];
        const bool fits = reading->count ? reading->count == steps : takes_text;
        if (fits && ef_same_name(reading->name, name)) return reading;
    }
    return NULL;
}

const char *ef_readings_lack(const ef_model *model, ef_sensor sensor) {
    const char *name = model->bundle.features;
    for (uint32_t i = 0; i < model->bundle.feature_count; i++, name = ef_next_name(name)) {
        if (!reading_for(model, sensor, i, name)) return name;
    }
    return NULL;
}

bool ef_readings_set(ef_model *model, ef_sensor sensor) {
    const char *name = model->bundle.features;
    for (uint32_t i = 0; i < model->bundle.feature_count; i++, name = ef_next_name(name)) {
        const ef_reading *reading = reading_for(model, sensor, i, name);
        if (!reading) return false;
        if (!reading->count) ef_model_set_text(model, 0, i, reading->text ? reading->text : "");
        for (uint32_t step = 0; step < reading->count; step++) {
            ef_model_set(model, step, i, reading->values[step]);
        }
    }
    return true;
}
