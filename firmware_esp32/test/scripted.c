/* A device with a sensor, driven by its arguments: `poll`, `boot`, `offline`, `sense`, `status`,
 * `give`, `reset`, `learn=N`, `headers`, `slot=BYTES`, `arena=BYTES`, `rate=HZ`,
 * `no-baseline-area`, `feed=TEXT`, `lose`, or the path of a bundle to serve. Each answers with a
 * line of JSON, if it has anything to say.
 */
#include <math.h>
#include <string.h>

#include "core/api.h"
#include "core/console.h"
#include "core/json.h"
#include "test/rig.h"

ef_sensor ef_sensor_read(void) {
    static const float a = 1, b = 21, broken = NAN, u[] = {0, 0, 2}, v[] = {0, 0, 0};
    static const float marked = -999;
    static const ef_reading readings[] = {
        {"broken", &broken, 1},
        {"B", &b, 1},
        {"a", &a, 1},
        {"v", v, 3},
        {"u", u, 3},
        {"marked", &marked, 1},
        {"kind", .text = "DOG"},
        {"unset"},
    };
    return (ef_sensor){readings, sizeof readings / sizeof *readings};
}

static void poll_once(void) {
    rig.operations = rig.sent_bytes = 0;
    const uint32_t delay_ms = ef_updater_poll(&rig.updater);
    printf("{\"delay_ms\":%u,\"flash_operations\":%u,\"received_bytes\":%u}\n", (unsigned)delay_ms,
           (unsigned)rig.operations, (unsigned)rig.sent_bytes);
}

/* As an application would. */
static void give(void) {
    const ef_sensor sensor = ef_sensor_read();
    edgefed_decision decision;
    const ef_status status = edgefed_give(sensor.readings, sensor.count, &decision);
    ef_json_field(stdout, "{", "status", ef_status_text(status));
    ef_json_field(stdout, ",", "label", decision.label);
    ef_json_field(stdout, ",", "suspect", decision.suspect);
    if (decision.kind == EDGEFED_VALUE) printf(",\"value\":%f", (double)decision.value);
    if (decision.kind == EDGEFED_ANOMALY) {
        printf(",\"score\":%f,\"anomaly\":%d", (double)decision.score, decision.anomaly);
        ef_json_field(stdout, ",", "causes", decision.causes);
    }
    printf(",\"kind\":%d,\"index\":%u,\"confidence\":%f,\"suspect_count\":%u,\"version\":%u}\n",
           decision.kind, (unsigned)decision.label_index, (double)decision.confidence,
           (unsigned)decision.suspect_count, (unsigned)decision.version);
}

static void print_result(ef_status status) {
    ef_json_field(stdout, "{", "status", ef_status_text(status));
    puts("}");
}

int main(int count, char **words) {
    char line[64], header_text[sizeof line];
    ef_console console = {.device = &rig.device,
                          .out = stdout,
                          .line = line,
                          .header_text = header_text,
                          .capacity = sizeof line};
    rig.sensor = ef_sensor_read();
    rig_start();
    rig_boot();
    ef_api_attach(&rig.device);
    for (int i = 1; i < count; i++) {
        if (strcmp(words[i], "poll") == 0) {
            poll_once();
        } else if (strcmp(words[i], "boot") == 0) {
            rig_boot();
        } else if (strcmp(words[i], "offline") == 0) {
            rig.served_bytes = 0;
        } else if (strcmp(words[i], "sense") == 0) {
            ef_console_answer_sensor(&console, ef_sensor_read());
        } else if (strcmp(words[i], "status") == 0) {
            ef_console_print_status(&console);
        } else if (strcmp(words[i], "give") == 0) {
            give();
        } else if (strcmp(words[i], "reset") == 0) {
            print_result(edgefed_reset());
        } else if (strncmp(words[i], "learn=", 6) == 0) {
            print_result(edgefed_learn((uint32_t)atoi(words[i] + 6)));
        } else if (strcmp(words[i], "no-baseline-area") == 0) {
            rig.no_baseline_area = true;
            rig_boot();
        } else if (strcmp(words[i], "headers") == 0) {
            rig.prints_headers = true;
        } else if (strcmp(words[i], "lose") == 0) {
            ef_console_note_loss(&console);
        } else if (strncmp(words[i], "feed=", 5) == 0) {
            ef_console_feed(&console, words[i] + 5, strlen(words[i] + 5));
        } else if (sscanf(words[i], "slot=%u", &rig.slot_bytes) == 1 ||
                   sscanf(words[i], "rate=%f", &rig.sensor.rate_hz) == 1 ||
                   sscanf(words[i], "arena=%u", &rig.arena_bytes) == 1) {
            rig_boot();
        } else {
            rig_serve(words[i]);
        }
    }
    return 0;
}
