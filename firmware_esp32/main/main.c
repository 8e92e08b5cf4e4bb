/* The main task answers the serial port and the sensor. A second task keeps the model fresh. */
#include "core/console.h"
#include "core/updater.h"
#include "esp_heap_caps.h"
#include "esp_random.h"
#include "esp_system.h"
#include "esp_task_wdt.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "freertos/semphr.h"
#include "freertos/task.h"
#include "main/board.h"

#define LINE_BYTES 8192
#define UPDATER_STACK_BYTES 8192
#define SENSOR_PERIOD_US (1000 * 1000)
#define STATUS_PERIOD_US (60 * 1000 * 1000)
#define FEED_PERIOD_MS 10000u
#define LEAST_POLL_GAP_MS 1000

static ef_settings settings;
static ef_platform platform;
static ef_device device;
static SemaphoreHandle_t mutex;
static TaskHandle_t updater_task;

static void lock(void) { xSemaphoreTake(mutex, portMAX_DELAY); }
static void unlock(void) { xSemaphoreGive(mutex); }
static uint32_t clock_us(void) { return (uint32_t)esp_timer_get_time(); }
static void poll_now(void) { xTaskNotifyGive(updater_task); }

static void wait_for_poll(uint32_t delay_ms) {
    while (delay_ms) {
        const uint32_t slice_ms = delay_ms < FEED_PERIOD_MS ? delay_ms : FEED_PERIOD_MS;
        esp_task_wdt_reset();
        if (ulTaskNotifyTake(pdTRUE, pdMS_TO_TICKS(slice_ms))) return;
        delay_ms -= slice_ms;
    }
}

static void keep_polling(void *) {
    static ef_updater updater;
    ESP_ERROR_CHECK(esp_task_wdt_add(NULL));
    ef_updater_start(&updater, &device);
    /* Getting an address ends the first wait. */
    for (uint32_t delay_ms = UINT32_MAX;;) {
        wait_for_poll(delay_ms);
        delay_ms = ef_updater_poll(&updater);
        vTaskDelay(pdMS_TO_TICKS(LEAST_POLL_GAP_MS)); /* However many notices come. */
    }
}

/* Once, before the WiFi driver divides the heap. */
static void *reserve(size_t bytes) {
    void *memory = heap_caps_aligned_alloc(16, bytes, MALLOC_CAP_8BIT | MALLOC_CAP_INTERNAL);
    ESP_ERROR_CHECK(memory ? ESP_OK : ESP_ERR_NO_MEM);
    return memory;
}

static void boot(void) {
    mutex = xSemaphoreCreateMutex();
    platform = (ef_platform){
        .http = board_http,
        .lock = lock,
        .unlock = unlock,
        .random = esp_random,
        .clock_us = clock_us,
        .free_heap_bytes = esp_get_free_heap_size,
        .arena = reserve(EF_ARENA_BYTES),
    };
    board_open_flash(&platform.flash);
    device = (ef_device){
        .platform = &platform,
        .settings = &settings,
        .engine = &EF_ENGINE,
        .sensor = ef_sensor_read(),
    };
    ef_device_boot(&device);
}

static void answer_for_ever(ef_console *console) {
    ESP_ERROR_CHECK(esp_task_wdt_add(NULL));
    for (int64_t sensor_due_us = 0, status_due_us = 0;;) {
        char bytes[256];
        esp_task_wdt_reset();
        ef_console_feed(console, bytes, board_read_serial(bytes, sizeof bytes));
        const int64_t now_us = esp_timer_get_time();
        if (now_us >= sensor_due_us) {
            sensor_due_us = now_us + SENSOR_PERIOD_US;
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
    const char *wrong = board_load_settings(&settings);
    while (wrong) {
        printf(
            "{\"error\":\"the setting '%s' is missing or wrong; run `edgefed esp32 provision` "
            "and `edgefed esp32 flash`\"}\n",
            wrong);
        vTaskDelay(pdMS_TO_TICKS(FEED_PERIOD_MS));
    }
    boot();
    ef_console console = {
        .device = &device,
        .out = stdout,
        .line = reserve(LINE_BYTES),
        .header_text = reserve(LINE_BYTES),
        .capacity = LINE_BYTES,
    };
    board_start_serial();
    const BaseType_t started =
        xTaskCreate(keep_polling, "updater", UPDATER_STACK_BYTES, NULL, 1, &updater_task);
    ESP_ERROR_CHECK(started == pdPASS ? ESP_OK : ESP_ERR_NO_MEM);
    board_start_network(&settings, poll_now);
    answer_for_ever(&console);
}
