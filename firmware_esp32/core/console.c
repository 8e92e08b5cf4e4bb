#include "core/console.h"

#include <inttypes.h>
#include <string.h>

static void print_field(FILE *out, const char *before, const char *name, const char *text) {
    fprintf(out, "%s\"%s\":\"", before, name);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\') {
            fprintf(out, "\\u%04x", *c);
        } else {
            putc(*c, out);
        }
    }
    putc('"', out);
}

/* A line holds the stream's lock from its first byte, so that no other task's log lands in it. */
static void begin_line(FILE *out, const char *name, const char *text) {
    flockfile(out);
    print_field(out, "{", name, text);
}

static void end_line(FILE *out) {
    fputs("}\n", out);
    fflush(out);
    funlockfile(out);
}

static void print_error(FILE *out, const char *text) {
    begin_line(out, "error", text);
    end_line(out);
}

static void classify(ef_console *console) {
    const ef_device *device = console->device;
    ef_prediction prediction;
    const uint32_t start_us = device->platform->clock_us();
    const ef_status status = ef_classifier_run(&device->live, &prediction);
    console->inference_us = device->platform->clock_us() - start_us;
    if (status != EF_OK) {
        print_error(console->out, ef_status_text(status));
        return;
    }
    begin_line(console->out, "label", prediction.label);
    fprintf(console->out, ",\"confidence\":%.4f,\"version\":%" PRIu32,
            (double)prediction.confidence, ef_device_version(device));
    end_line(console->out);
}

static void answer_cells(ef_console *console, ef_cells cells) {
    const ef_classifier *live = &console->device->live;
    char problem[160];
    if (console->device->slot == EF_NO_SLOT) {
        print_error(console->out, "no model yet");
    } else if (live->bundle.steps == 1 && ef_csv_is_header(cells, &live->bundle)) {
        memcpy(console->header_text, console->line, console->length + 1);
        console->header = cells;
        console->header.first = console->header_text + (cells.first - console->line);
    } else if (ef_csv_set_input(live, console->header, cells, problem, sizeof problem)) {
        classify(console);
    } else {
        print_error(console->out, problem);
    }
}

static void answer_line(ef_console *console) {
    char *line = console->line;
    line[console->length] = '\0';
    if (strncmp(line, "\xef\xbb\xbf", 3) == 0) line += 3; /* Spreadsheets start UTF-8 so. */
    if (console->spoiled) {
        char problem[80];
        snprintf(problem, sizeof problem, "a line must be UTF-8 text of less than %lu bytes",
                 (unsigned long)console->capacity);
        print_error(console->out, problem);
    } else if (strcmp(line, "status") == 0) {
        ef_console_print_status(console);
    } else if (line[strspn(line, " \t,;")] != '\0') {
        console->device->platform->lock();
        answer_cells(console, ef_csv_split(line, console->header));
        console->device->platform->unlock();
    }
}

void ef_console_feed(ef_console *console, const char *bytes, size_t count) {
    for (const char *end = bytes + count; bytes < end; bytes++) {
        if (*bytes == '\n' || *bytes == '\r') {
            answer_line(console);
            console->length = 0;
            console->spoiled = false;
        } else if (*bytes && console->length + 1 < console->capacity) {
            console->line[console->length++] = *bytes;
        } else {
            console->spoiled = true;
        }
    }
}

static bool set_from_sensor(const ef_classifier *live, ef_sensor sensor) {
    const char *feature = live->bundle.features;
    for (uint32_t i = 0; i < live->bundle.feature_count; i++, feature = ef_next_name(feature)) {
        const ef_reading *reading = ef_reading_for(sensor, &live->bundle, i, feature);
        if (!reading) return false;
        if (!reading->count) ef_classifier_set_text(live, 0, i, reading->text ? reading->text : "");
        for (uint32_t step = 0; step < reading->count; step++) {
            ef_classifier_set(live, step, i, reading->values[step]);
        }
    }
    return true;
}

void ef_console_answer_sensor(ef_console *console, ef_sensor sensor) {
    const ef_device *device = console->device;
    device->platform->lock();
    if (device->slot != EF_NO_SLOT && sensor.count) {
        if (set_from_sensor(&device->live, sensor)) {
            classify(console);
        } else {
            print_error(console->out, ef_status_text(EF_MISSING_FEATURE));
        }
    }
    device->platform->unlock();
}

void ef_console_print_status(const ef_console *console) {
    const ef_device *device = console->device;
    const ef_platform *platform = device->platform;
    FILE *out = console->out;
    platform->lock();
    begin_line(out, "device", device->settings->device);
    print_field(out, ",", "firmware", EF_FIRMWARE_VERSION);
    print_field(out, ",", "engine", device->engine->name);
    print_field(out, ",", "model", device->settings->model);
    fprintf(out, ",\"version\":%" PRIu32 ",\"inference_us\":%" PRIu32, ef_device_version(device),
            console->inference_us);
    if (platform->free_heap_bytes) {
        fprintf(out, ",\"free_heap_bytes\":%" PRIu32, platform->free_heap_bytes());
    }
    print_field(out, ",", "poll", device->last_poll);
    print_field(out, ",", "refusal", device->last_refusal);
    end_line(out);
    platform->unlock();
}
