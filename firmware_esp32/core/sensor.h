/* What a sensor supplies. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A measurement is written {name, values, count}, with no fourth member. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

typedef struct {
    const char *name;    /* The feature's name in the training data, in any case. */
    const float *values; /* Raw, in the training data's unit. NAN if a measurement failed. */
    uint32_t count;      /* 1 for a sample. For a model of whole arrays, all of a channel. */
    const char *text;    /* A category, in the place of those two. NULL or empty if unknown. */
} ef_reading;

typedef struct {
    const ef_reading *readings;
    size_t count;  /* 0 if there is no sensor. */
    float rate_hz; /* Of its samples, if you want a model for another rate to be refused. */
} ef_sensor;

/* The serial example calls this, in its sensor.c. The readings and names must outlive the call. */
ef_sensor ef_sensor_read(void);
