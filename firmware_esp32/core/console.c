#include "core/console.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/api.h"
#include "core/json.h"

/* A line holds the stream's lock from its first byte, so that no other task's output lands in it.
 */
static void begin_line(const ef_console *console) { flockfile(console->out); }

static void end_line(const ef_console *console) {
    putc('\n', console->out);
    fflush(console->out);
    if (console->after_line) console->after_line();
    funlockfile(console->out);
}

static void print_error(const ef_console *console, const char *text) {
    begin_line(console);
    ef_json_field(console->out, "{", "error", text);
    putc('}', console->out);
    end_line(console);
}

static void print_answer(const ef_console *console, ef_status status, const ef_decision *decision) {
    if (status != EF_OK) {
        print_error(console, ef_status_text(status));
        return;
    }
    begin_line(console);
    ef_json_decision(console->out, decision);
    end_line(console);
}

static void answer_cells(ef_console *console, ef_cells cells) {
    ef_model *live = &console->device->live;
    char problem[160];
    if (console->device->slot == EF_NO_SLOT) {
        print_error(console, ef_status_text(EF_NO_MODEL));
    } else if (ef_model_sample_steps(live) == 1 &&
               ef_csv_is_header(console->header, cells, &live->bundle)) {
        memcpy(console->header_text, console->line, console->length + 1);
        console->header = cells;
        console->header.first = console->header_text + (cells.first - console->line);
    } else if (ef_csv_set_sample(live, console->header, cells, problem, sizeof problem)) {
        ef_decision decision;
        print_answer(console, ef_device_answer(console->device, &decision), &decision);
    } else {
        print_error(console, problem);
    }
}

static void answer_command(const ef_console *console, ef_status status) {
    print_answer(console, status, &(ef_decision){.kind = EF_PENDING});
}

static void answer_learn(const ef_console *console, const char *count) {
    char *end, problem[80];
    const long long samples = strtoll(count, &end, 10);
    if (end == count || end[strspn(end, " \t")] || samples < 0 || samples > UINT32_MAX) {
        print_error(console, "'learn' takes a number of rows, as in 'learn 500'");
        return;
    }
    const ef_status status = ef_device_learn(console->device, (uint32_t)samples);
    if (status != EF_TOO_FEW_ROWS) {
        answer_command(console, status);
        return;
    }
    snprintf(problem, sizeof problem, "this model's baseline takes at least %" PRIu32 " rows",
             ef_model_least_to_learn(&console->device->live));
    print_error(console, problem);
}

static bool has_series(const ef_device *device) {
    return device->slot != EF_NO_SLOT && ef_bundle_has_series(&device->live.bundle);
}

/* A row that begins with the word has a separator after it. */
static bool is_learn(const char *line) {
    return strncmp(line, "learn", 5) == 0 && (!line[5] || line[5] == ' ') && !strpbrk(line, ",;\t");
}

static void answer_for_model(ef_console *console, char *line) {
    if (console->holed) {
        ef_device_reset(console->device);
        print_error(console, "input was lost here; wait for each answer before the next line");
    } else if (console->spoiled) {
        char problem[80];
        snprintf(problem, sizeof problem, "a line must be UTF-8 text of less than %lu bytes",
                 (unsigned long)console->capacity);
        print_error(console, problem);
    } else if (strcmp(line, "reset") == 0) {
        answer_command(console, ef_device_reset(console->device));
    } else if (is_learn(line)) {
        answer_learn(console, line + strlen("learn"));
    } else if (line[strspn(line, " \t,;")] != '\0') {
        answer_cells(console, ef_csv_split(line, console->header));
    } else if (*line && has_series(console->device)) {
        answer_command(console, EF_OK); /* As in a file, a row of empty cells is no sample. */
    }
}

static void answer_line(ef_console *console) {
    char *line = console->line;
    line[console->length] = '\0';
    if (strncmp(line, "\xef\xbb\xbf", 3) == 0) line += 3; /* Spreadsheets start UTF-8 so. */
    if (!console->holed && !console->spoiled && strcmp(line, "status") == 0) {
        ef_console_print_status(console);
        return;
    }
    console->device->platform->lock();
    answer_for_model(console, line);
    console->device->platform->unlock();
}

void ef_console_feed(ef_console *console, const char *bytes, size_t count) {
    for (const char *end = bytes + count; bytes < end; bytes++) {
        if (*bytes == '\n' || *bytes == '\r') {
            answer_line(console);
            console->length = 0;
            console->spoiled = console->holed = false;
        } else if (*bytes && console->length + 1 < console->capacity) {
            console->line[console->length++] = *bytes;
        } else {
            console->spoiled = true;
        }
    }
}

void ef_console_note_loss(ef_console *console) { console->holed = true; }

void ef_console_answer_sensor(ef_console *console, ef_sensor sensor) {
    if (!sensor.count) return;
    ef_decision decision;
    console->device->platform->lock();
    const ef_status status = ef_device_give(console->device, sensor, &decision);
    const bool news =
        status == EF_OK ? decision.kind != EF_PENDING : status != console->last_status;
    if (news && status != EF_NO_MODEL) print_answer(console, status, &decision);
    console->last_status = status;
    console->device->platform->unlock();
}

static void print_count(FILE *out, const char *name, uint32_t count) {
    fprintf(out, ",\"%s\":%" PRIu32, name, count);
}

void ef_console_print_status(const ef_console *console) {
    FILE *out = console->out;
    edgefed_status status;
    ef_read_status(console->device, &status);
    begin_line(console);
    ef_json_field(out, "{", "device", status.device);
    ef_json_field(out, ",", "firmware", status.firmware);
    ef_json_field(out, ",", "engine", status.engine);
    ef_json_field(out, ",", "model", status.model);
    print_count(out, "version", status.version);
    if (status.window) print_count(out, "window", status.window);
    if (status.sample_rate_hz > 0)
        fprintf(out, ",\"sample_rate_hz\":%g", (double)status.sample_rate_hz);
    if (*status.baseline) ef_json_field(out, ",", "baseline", status.baseline);
    if (status.samples_to_learn) print_count(out, "samples_to_learn", status.samples_to_learn);
    print_count(out, "answers", status.answers);
    print_count(out, "suspect_answers", status.suspect_answers);
    print_count(out, "inference_us", status.inference_us);
    if (status.free_heap_bytes) print_count(out, "free_heap_bytes", status.free_heap_bytes);
    if (*status.reset) ef_json_field(out, ",", "reset", status.reset);
    if (*status.network) ef_json_field(out, ",", "network", status.network);
    ef_json_field(out, ",", "mqtt", status.mqtt);
    print_count(out, "unsent", status.unsent);
    ef_json_field(out, ",", "poll", status.poll);
    ef_json_field(out, ",", "refusal", status.refusal);
    if (console->add_to_status) console->add_to_status(out);
    putc('}', out);
    end_line(console);
}
