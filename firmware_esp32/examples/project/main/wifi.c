#include "wifi.h"

#include <string.h>

#include "esp_event.h"
#include "esp_netif.h"
#include "esp_timer.h"
#include "esp_wifi.h"
#include "nvs_flash.h"

#define RECONNECT_US (5 * 1000 * 1000)

static esp_timer_handle_t reconnect_timer;

static void join(void *) {
    if (esp_wifi_connect() != ESP_OK) esp_timer_start_once(reconnect_timer, RECONNECT_US);
}

static void on_wifi(void *, esp_event_base_t, int32_t id, void *) {
    if (id == WIFI_EVENT_STA_START) join(NULL);
    if (id == WIFI_EVENT_STA_DISCONNECTED) esp_timer_start_once(reconnect_timer, RECONNECT_US);
}

/* The driver's fields need no NUL when they are full. */
static void read_setting(const char *name, uint8_t *field, size_t field_bytes) {
    char text[65] = "";
    size_t capacity = sizeof text;
    nvs_handle_t store;
    if (nvs_flash_init_partition("settings") == ESP_OK &&
        nvs_open_from_partition("settings", "edgefed", NVS_READONLY, &store) == ESP_OK) {
        nvs_get_str(store, name, text, &capacity);
        nvs_close(store);
    }
    memcpy(field, text, field_bytes);
}

void wifi_start(const char *host_name) {
    /* Here the default partition holds only the radio's calibration, which can be made again. */
    if (nvs_flash_init() != ESP_OK) {
        ESP_ERROR_CHECK(nvs_flash_erase());
        ESP_ERROR_CHECK(nvs_flash_init());
    }
    ESP_ERROR_CHECK(esp_netif_init());
    ESP_ERROR_CHECK(esp_event_loop_create_default());
    esp_netif_set_hostname(esp_netif_create_default_wifi_sta(), host_name);
    const esp_timer_create_args_t timer = {.callback = join, .name = "wifi"};
    ESP_ERROR_CHECK(esp_timer_create(&timer, &reconnect_timer));
    ESP_ERROR_CHECK(esp_event_handler_register(WIFI_EVENT, ESP_EVENT_ANY_ID, on_wifi, NULL));

    const wifi_init_config_t defaults = WIFI_INIT_CONFIG_DEFAULT();
    wifi_config_t config = {.sta.scan_method = WIFI_ALL_CHANNEL_SCAN};
    read_setting("wifi_ssid", config.sta.ssid, sizeof config.sta.ssid);
    read_setting("wifi_password", config.sta.password, sizeof config.sta.password);
    ESP_ERROR_CHECK(esp_wifi_init(&defaults));
    ESP_ERROR_CHECK(esp_wifi_set_storage(WIFI_STORAGE_RAM));
    ESP_ERROR_CHECK(esp_wifi_set_mode(WIFI_MODE_STA));
    ESP_ERROR_CHECK(esp_wifi_set_config(WIFI_IF_STA, &config));
    ESP_ERROR_CHECK(esp_wifi_start());
}
