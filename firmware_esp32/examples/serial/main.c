/* The firmware that `edgefed esp32 flash` builds: it answers lines of CSV, and sensor.c. */
#include <stdlib.h>

#include "core/api.h"
#include "core/console.h"
#include "edgefed.h"
#include "esp_task_wdt.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "freertos/task.h"
#include "port.h"
#include "wifi.h"

#define LINE_BYTES 8192
#define USUAL_RATE_HZ 1
#define PAUSE_PERIODS 2.5f /* As in a log, a longer step between two samples ends a series. */
#define STATUS_PERIOD_US (60 * 1000 * 1000)
#define ERROR_PERIOD_MS 10000

static void answer_for_ever(ef_console *console) {
    ESP_ERROR_CHECK(esp_task_wdt_add(NULL));
    const ef_sensor *sensor = &console->device->sensor;
    const int64_t period_us = sensor->count ? (int64_t)(1e6f / sensor->rate_hz) : 0;
    for (int64_t sensor_due_us = 0, status_due_us = 0;;) {
        esp_task_wdt_reset();
        port_read(console);
        const int64_t now_us = esp_timer_get_time();
        if (sensor->count && now_us >= sensor_due_us) {
            if (now_us - sensor_due_us > (PAUSE_PERIODS - 1) * period_us) {
                edgefed_reset();
                sensor_due_us = now_us;
            }
            sensor_due_us += period_us;
            ef_console_answer_sensor(console, ef_sensor_read());
        }
        if (now_us >= status_due_us) {
            status_due_us = now_us + STATUS_PERIOD_US;
            ef_console_print_status(console);
        }
        vTaskDelay(1); /* The watchdog also watches the idle task. */
    }
}

void app_main(void) {
    port_divert_log();
    edgefed_config config = {.sensor = ef_sensor_read(), .watchdog = true};
    /* Without a sensor, samples come from the serial port at any rate. */
    if (config.sensor.count && !config.sensor.rate_hz) config.sensor.rate_hz = USUAL_RATE_HZ;
    for (const char *problem = edgefed_start(&config); problem;) {
        printf("{\"error\":\"%s; run `edgefed esp32 provision` and `edgefed esp32 flash`\"}\n",
               problem);
        port_end_line();
        vTaskDelay(pdMS_TO_TICKS(ERROR_PERIOD_MS));
    }
    ef_console console = {
        .device = ef_api_device(),
        .out = stdout,
        .line = malloc(LINE_BYTES),
        .header_text = malloc(LINE_BYTES),
        .capacity = LINE_BYTES,
        .after_line = port_end_line,
        .add_to_status = port_add_log_to_status,
    };
    ESP_ERROR_CHECK(console.line && console.header_text ? ESP_OK : ESP_ERR_NO_MEM);
    port_start(LINE_BYTES);
    wifi_start(console.device->settings->device);
    answer_for_ever(&console);
}
