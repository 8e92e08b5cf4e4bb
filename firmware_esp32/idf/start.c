/* `edgefed_start`, and the task that boots the model and then keeps it fresh. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/api.h"
#include "core/updater.h"
#include "esp_heap_caps.h"
#include "esp_mac.h"
#include "esp_random.h"
#include "esp_system.h"
#include "esp_task_wdt.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "freertos/semphr.h"
#include "freertos/task.h"
#include "idf/board.h"

#define STACK_BYTES 8192
#define TLS_STACK_BYTES 2048
#define FEED_PERIOD_MS 10000u
#define PAUSE_MS 1000

static const char no_memory[] = "there is not enough memory";

static ef_settings settings;
static ef_platform platform;
static ef_device device;
static SemaphoreHandle_t mutex, booted, started;
static TaskHandle_t updater_task;
static bool watched;

static void lock(void) { xSemaphoreTake(mutex, portMAX_DELAY); }
static void unlock(void) { xSemaphoreGive(mutex); }
static uint32_t clock_us(void) { return (uint32_t)esp_timer_get_time(); }
static void poll_now(void) { xTaskNotifyGive(updater_task); }

static void feed_watchdog(void) {
    if (watched) esp_task_wdt_reset();
}

static void wait_for_poll(uint32_t delay_ms) {
    while (delay_ms) {
        const uint32_t slice_ms = delay_ms < FEED_PERIOD_MS ? delay_ms : FEED_PERIOD_MS;
        feed_watchdog();
        if (ulTaskNotifyTake(pdTRUE, pdMS_TO_TICKS(slice_ms))) return;
        delay_ms -= slice_ms;
    }
}

/* A socket that is opened before the application has started lwIP would crash it. */
static void wait_for_network(void) {
    do {
        board_watch_wifi();
        feed_watchdog();
        vTaskDelay(pdMS_TO_TICKS(PAUSE_MS)); /* Between two polls too, however many notices come. */
    } while (!board_is_online());
}

/* Booting checks a signature, which takes more stack than an application's main task has. */
static void keep_fresh(void *) {
    static ef_updater updater;
    ef_device_boot(&device);
    xSemaphoreGive(booted);
    xSemaphoreTake(started, portMAX_DELAY);
    watched = watched && esp_task_wdt_add(NULL) == ESP_OK;
    ef_updater_start(&updater, &device);
    for (;;) {
        wait_for_network();
        board_connect_mqtt();
        wait_for_poll(ef_updater_poll(&updater));
    }
}

static ef_get_setting get_setting;
static const char *given_name;

static bool get_with_name(const char *name, char *value, size_t capacity) {
    if (strcmp(name, "device") != 0) return get_setting(name, value, capacity);
    if (given_name) {
        snprintf(value, capacity, "%s", strlen(given_name) < capacity ? given_name : "");
    } else if (!get_setting(name, value, capacity)) {
        uint8_t mac[8] = {0};
        esp_read_mac(mac, ESP_MAC_WIFI_STA);
        snprintf(value, capacity, "esp32-%02x%02x%02x%02x%02x%02x", MAC2STR(mac));
    }
    return true;
}

static const char *load_settings(const edgefed_config *config, char **ca) {
    static char problem[64];
    get_setting = config->get_setting ? config->get_setting : board_get_stored_setting;
    given_name = config->device;
    const char *wrong = ef_settings_load(&settings, get_with_name);
    if (wrong) {
        snprintf(problem, sizeof problem, "the setting '%s' is missing or wrong", wrong);
        return problem;
    }
    char *text = malloc(EF_CA_BYTES);
    if (!text) return no_memory;
    const bool given = get_setting("ca", text, EF_CA_BYTES);
    *ca = given ? strdup(text) : NULL;
    free(text);
    return given && !*ca ? no_memory : NULL;
}

static const char *make_platform(const edgefed_config *config, const char *ca) {
    const uint32_t arena_bytes = config->arena_bytes ? config->arena_bytes : EF_ARENA_BYTES;
    platform = (ef_platform){
        .http = board_http(ca, feed_watchdog),
        .lock = lock,
        .unlock = unlock,
        .random = esp_random,
        .clock_us = clock_us,
        .poll_now = poll_now,
        .arena_bytes = arena_bytes,
        .free_heap_bytes = esp_get_free_heap_size,
        .describe_network = board_describe_network,
        .reset_reason = board_reset_reason(),
    };
    const char *problem = board_open_flash(&platform.flash);
    if (problem) return problem;
    platform.arena =
        heap_caps_aligned_alloc(16, arena_bytes, MALLOC_CAP_8BIT | MALLOC_CAP_INTERNAL);
    if (!platform.arena) return "no free block holds the arena; start earlier, or set arena_bytes";
    mutex = xSemaphoreCreateMutex();
    booted = xSemaphoreCreateBinary();
    started = xSemaphoreCreateBinary();
    return mutex && booted && started ? NULL : no_memory;
}

const char *edgefed_start(const edgefed_config *given) {
    const edgefed_config config = given ? *given : (edgefed_config){0};
    if (platform.lock) return "edgefed_start has been called before";
    char *ca;
    const char *problem = load_settings(&config, &ca);
    if (!problem) problem = make_platform(&config, ca);
    if (problem) return problem;
    device = (ef_device){
        .platform = &platform,
        .settings = &settings,
        .engine = &EF_ENGINE,
        .sensor = config.sensor,
        .slot = EF_NO_SLOT,
    };
    watched = config.watchdog;
    const uint32_t stack_bytes =
        STACK_BYTES + (strncmp(settings.server, "https:", 6) == 0 ? TLS_STACK_BYTES : 0);
    if (xTaskCreate(keep_fresh, "edgefed", stack_bytes, NULL, 1, &updater_task) != pdPASS) {
        return no_memory;
    }
    xSemaphoreTake(booted, portMAX_DELAY);
    if ((config.mqtt || *settings.mqtt) && !board_start_mqtt(&device, config.mqtt, ca)) {
        return no_memory;
    }
    ef_api_attach(&device);
    xSemaphoreGive(started);
    return NULL;
}
