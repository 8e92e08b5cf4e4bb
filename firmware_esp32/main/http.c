#include "esp_http_client.h"
#include "esp_task_wdt.h"
#include "main/board.h"

#define TIMEOUT_MS 10000

static esp_http_client_handle_t client;

/* The client hands over a response's headers in no other way. */
static esp_err_t on_event(esp_http_client_event_t *event) {
    if (event->event_id == HTTP_EVENT_ON_HEADER) {
        ef_response_note(event->user_data, event->header_key, event->header_value);
    }
    return ESP_OK;
}

static bool get(const char *url, const ef_header *headers, size_t count, ef_response *response) {
    const esp_http_client_config_t config = {
        .url = url,
        .timeout_ms = TIMEOUT_MS,
        .buffer_size = 1024,
        .buffer_size_tx = 1024,
        .event_handler = on_event,
        .user_data = response,
    };
    client = esp_http_client_init(&config);
    if (!client) return false;
    for (size_t i = 0; i < count; i++) {
        if (*headers[i].value)
            esp_http_client_set_header(client, headers[i].name, headers[i].value);
    }
    esp_task_wdt_reset();
    if (esp_http_client_open(client, 0) != ESP_OK) return false;
    esp_task_wdt_reset();
    if (esp_http_client_fetch_headers(client) < 0) return false;
    response->status = esp_http_client_get_status_code(client);
    return true;
}

/* A cut looks like an end here. The updater tells them apart by the size in the bundle's header. */
static uint32_t read_body(uint8_t *bytes, uint32_t count) {
    esp_task_wdt_reset();
    const int got = esp_http_client_read(client, (char *)bytes, (int)count);
    return got > 0 ? (uint32_t)got : 0;
}

static void close_connection(void) {
    if (client) esp_http_client_cleanup(client);
    client = NULL;
}

const ef_http board_http = {get, read_body, close_connection};
