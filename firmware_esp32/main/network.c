#include <stdio.h>
#include <string.h>

#include "esp_crt_bundle.h"
#include "esp_event.h"
#include "esp_log.h"
#include "esp_netif.h"
#include "esp_timer.h"
#include "esp_wifi.h"
#include "main/board.h"
#include "mqtt_client.h"
#include "nvs_flash.h"

#define RECONNECT_US (5 * 1000 * 1000)

static void (*wake_updater)(void);
static esp_timer_handle_t reconnect_timer;
static char topic[16 + EF_NAME_BYTES];

static void join(void *) {
    if (esp_wifi_connect() != ESP_OK) esp_timer_start_once(reconnect_timer, RECONNECT_US);
}

static void on_wifi(void *, esp_event_base_t, int32_t id, void *data) {
    if (id == WIFI_EVENT_STA_START) {
        join(NULL);
    } else if (id == WIFI_EVENT_STA_DISCONNECTED) {
        const wifi_event_sta_disconnected_t *event = data;
        ESP_LOGW("edgefed", "no WiFi (reason %d); trying again", event->reason);
        esp_timer_start_once(reconnect_timer, RECONNECT_US);
    }
}

static void on_address(void *, esp_event_base_t, int32_t, void *) { wake_updater(); }

/* A notice is not signed, so it is never read: it only brings the next poll forward. */
static void on_mqtt(void *, esp_event_base_t, int32_t id, void *data) {
    const esp_mqtt_event_t *event = data;
    if (id == MQTT_EVENT_CONNECTED) esp_mqtt_client_subscribe_single(event->client, topic, 0);
    if (id == MQTT_EVENT_DATA) wake_updater();
}

static void start_wifi(const ef_settings *settings) {
    /* The default partition holds only the radio's calibration, which can be made again. */
    if (nvs_flash_init() != ESP_OK) {
        ESP_ERROR_CHECK(nvs_flash_erase());
        ESP_ERROR_CHECK(nvs_flash_init());
    }
    ESP_ERROR_CHECK(esp_netif_init());
    ESP_ERROR_CHECK(esp_event_loop_create_default());
    esp_netif_set_hostname(esp_netif_create_default_wifi_sta(), settings->device);
    const esp_timer_create_args_t timer = {.callback = join, .name = "wifi"};
    ESP_ERROR_CHECK(esp_timer_create(&timer, &reconnect_timer));
    ESP_ERROR_CHECK(esp_event_handler_register(WIFI_EVENT, ESP_EVENT_ANY_ID, on_wifi, NULL));
    ESP_ERROR_CHECK(esp_event_handler_register(IP_EVENT, IP_EVENT_STA_GOT_IP, on_address, NULL));

    const wifi_init_config_t defaults = WIFI_INIT_CONFIG_DEFAULT();
    wifi_config_t config = {.sta.scan_method = WIFI_ALL_CHANNEL_SCAN};
    memcpy(config.sta.ssid, settings->wifi_ssid, sizeof config.sta.ssid);
    memcpy(config.sta.password, settings->wifi_password, sizeof config.sta.password);
    ESP_ERROR_CHECK(esp_wifi_init(&defaults));
    ESP_ERROR_CHECK(esp_wifi_set_storage(WIFI_STORAGE_RAM));
    ESP_ERROR_CHECK(esp_wifi_set_mode(WIFI_MODE_STA));
    ESP_ERROR_CHECK(esp_wifi_set_config(WIFI_IF_STA, &config));
    ESP_ERROR_CHECK(esp_wifi_start());
}

/* The client reconnects by itself, and polling goes on without it. */
static void start_mqtt(const ef_settings *settings) {
    snprintf(topic, sizeof topic, "edgefed/models/%s", settings->model);
    const esp_mqtt_client_config_t config = {
        .broker.address.uri = settings->mqtt,
        .broker.verification.crt_bundle_attach = esp_crt_bundle_attach,
        .credentials.client_id = settings->device,
        .credentials.username = *settings->mqtt_user ? settings->mqtt_user : NULL,
        .credentials.authentication.password =
            *settings->mqtt_user ? settings->mqtt_password : NULL,
    };
    const esp_mqtt_client_handle_t client = esp_mqtt_client_init(&config);
    if (!client) return;
    esp_mqtt_client_register_event(client, MQTT_EVENT_ANY, on_mqtt, NULL);
    esp_mqtt_client_start(client);
}

void board_start_network(const ef_settings *settings, void (*poll_now)(void)) {
    wake_updater = poll_now;
    start_wifi(settings);
    if (*settings->mqtt) start_mqtt(settings);
}
