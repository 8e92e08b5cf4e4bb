#include "esp_http_client.h"
#include "idf/board.h"
#include "idf/trust.h"
#include "mbedtls/x509.h"

#define TIMEOUT_MS 10000

static esp_http_client_handle_t client;
static const char *private_ca;
static void (*feed_watchdog)(void);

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
        .buffer_size_tx = 2048,
        .cert_pem = private_ca,
        .crt_bundle_attach = private_ca ? NULL : BOARD_PUBLIC_AUTHORITIES,
        .event_handler = on_event,
        .user_data = response,
    };
    client = esp_http_client_init(&config);
    if (!client) return false;
    for (size_t i = 0; i < count; i++) {
        if (*headers[i].value)
            esp_http_client_set_header(client, headers[i].name, headers[i].value);
    }
    feed_watchdog();
    if (esp_http_client_open(client, 0) != ESP_OK) {
        /* It gives Mbed TLS's code without its sign. The public authorities fail with the second.
         */
        int code = 0, flags = 0;
        esp_http_client_get_and_clear_last_tls_error(client, &code, &flags);
        response->untrusted =
            -code == MBEDTLS_ERR_X509_CERT_VERIFY_FAILED || -code == MBEDTLS_ERR_X509_FATAL_ERROR;
        return false;
    }
    feed_watchdog();
    if (esp_http_client_fetch_headers(client) < 0) return false;
    response->status = esp_http_client_get_status_code(client);
    return true;
}

/* A cut looks like an end here. The updater tells them apart by the size in the bundle's header. */
static uint32_t read_body(uint8_t *bytes, uint32_t count) {
    feed_watchdog();
    const int got = esp_http_client_read(client, (char *)bytes, (int)count);
    return got > 0 ? (uint32_t)got : 0;
}

static void close_connection(void) {
    if (client) esp_http_client_cleanup(client);
    client = NULL;
}

ef_http board_http(const char *ca, void (*feed)(void)) {
    private_ca = ca;
    feed_watchdog = feed;
    return (ef_http){get, read_body, close_connection};
}
