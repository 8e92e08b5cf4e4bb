/* A device with a sensor, driven by its arguments: `poll`, `boot`, `offline`, `sense`, `status`,
 * or the path of a bundle to serve. Each answers with a line of JSON, if it has anything to say.
 */
#include <math.h>
#include <string.h>

#include "core/console.h"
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

int main(int count, char **words) {
    ef_console console = {.device = &rig.device, .out = stdout};
    rig.sensor = ef_sensor_read();
    rig_start();
    rig_boot();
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
        } else {
            rig_serve(words[i]);
        }
    }
    return 0;
}
