#include "core/console.h"

#include <inttypes.h>
#include <string.h>

#include "core/json.h"
#include "core/readings.h"

/* A line holds the stream's lock from its first byte, so that no other task's output lands in it.
 */
static void begin_line(FILE *out) { flockfile(out); }

static void end_line(FILE *out) {
    putc('\n', out);
    fflush(out);
    funlockfile(out);
}

static void print_error(FILE *out, const char *text) {
    begin_line(out);
    ef_json_field(out, "{", "error", text);
    putc('}', out);
    end_line(out);
}

static void answer_sample(ef_console *console) {
    ef_decision decision;
    const ef_status status = ef_device_answer(console->device, &decision);
    if (status != EF_OK) {
        print_error(console->out, ef_status_text(status));
        return;
    }
    begin_line(console->out);
    ef_json_decision(console->out, &decision);
    end_line(console->out);
}

static void answer_cells(ef_console *console, ef_cells cells) {
    ef_model *live = &console->device->live;
    char problem[160];
    if (console->device->slot == EF_NO_SLOT) {
        print_error(console->out, "no model yet");
    } else if (ef_model_sample_steps(live) == 1 && ef_csv_is_header(cells, &live->bundle)) {
        memcpy(console->header_text, console->line, console->length + 1);
        console->header = cells;
        console->header.first = console->header_text + (cells.first - console->line);
    } else if (ef_csv_set_sample(live, console->header, cells, problem, sizeof problem)) {
        answer_sample(console);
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

void ef_console_answer_sensor(ef_console *console, ef_sensor sensor) {
    ef_device *device = console->device;
    device->platform->lock();
    if (device->slot != EF_NO_SLOT && sensor.count) {
        if (ef_readings_set(&device->live, sensor)) {
            answer_sample(console);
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
    begin_line(out);
    ef_json_field(out, "{", "device", device->settings->device);
    ef_json_field(out, ",", "firmware", EF_FIRMWARE_VERSION);
    ef_json_field(out, ",", "engine", device->engine->name);
    ef_json_field(out, ",", "model", device->settings->model);
    fprintf(out, ",\"version\":%" PRIu32 ",\"inference_us\":%" PRIu32, ef_device_version(device),
            device->inference_us);
    if (platform->free_heap_bytes) {
        fprintf(out, ",\"free_heap_bytes\":%" PRIu32, platform->free_heap_bytes());
    }
    ef_json_field(out, ",", "poll", device->last_poll);
    ef_json_field(out, ",", "refusal", device->last_refusal);
    putc('}', out);
    end_line(out);
    platform->unlock();
}
