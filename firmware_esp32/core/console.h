/* The device's answers, a line of JSON each: to a line of CSV, to its sensor, and its status. */
#pragma once

#include <stdio.h>

#include "core/csv.h"
#include "core/device.h"

typedef struct {
    /* Set before use. The two buffers have `capacity` bytes each. */
    ef_device *device;
    FILE *out;
    char *line, *header_text;
    size_t capacity;
    /* These may be NULL. The first follows each line, and the second adds fields to the status. */
    void (*after_line)(void);
    void (*add_to_status)(FILE *out);

    size_t length;
    bool spoiled; /* The line so far is too long, or has a NUL in it. */
    bool holed;   /* Some of it never arrived. */
    ef_cells header;
    ef_status last_status; /* Of the sensor's samples. */
} ef_console;

/* Take bytes as they arrive, and answer each line that they complete. */
void ef_console_feed(ef_console *console, const char *bytes, size_t count);

/* The port has lost bytes at this point, so what ends at the next line end gets an error. */
void ef_console_note_loss(ef_console *console);

/* Give a sensor's readings to the model, if there are both. They may come fast, so only decisions
 * are printed, and an error once. */
void ef_console_answer_sensor(ef_console *console, ef_sensor sensor);

void ef_console_print_status(const ef_console *console);
