/* Whether the application's network is up, and if it is WiFi, why not. */
#include <stdatomic.h>
#include <stdio.h>

#include "esp_event.h"
#include "esp_netif.h"
#include "esp_wifi.h"
#include "idf/board.h"

enum { NO_NEWS = 0, JOINED = -1 };

static atomic_int wifi_news; /* Or the reason of the last disconnection. */

bool board_is_online(void) {
    esp_netif_t *interface = esp_netif_get_default_netif();
    esp_netif_ip_info_t info;
    return interface && esp_netif_is_netif_up(interface) &&
           esp_netif_get_ip_info(interface, &info) == ESP_OK && info.ip.addr;
}

static void on_wifi(void *, esp_event_base_t, int32_t id, void *data) {
    if (id == WIFI_EVENT_STA_CONNECTED) wifi_news = JOINED;
    if (id == WIFI_EVENT_STA_DISCONNECTED) {
        wifi_news = ((const wifi_event_sta_disconnected_t *)data)->reason;
    }
}

/* This fails until the application has made the default event loop. */
void board_watch_wifi(void) {
    static bool watching;
    watching = watching ||
               esp_event_handler_register(WIFI_EVENT, ESP_EVENT_ANY_ID, on_wifi, NULL) == ESP_OK;
}

static const char *meaning_of(int reason) {
    switch (reason) {
    case WIFI_REASON_NO_AP_FOUND: return "no 2.4 GHz network of that name";
    case WIFI_REASON_NO_AP_FOUND_W_COMPATIBLE_SECURITY:
    case WIFI_REASON_NO_AP_FOUND_IN_AUTHMODE_THRESHOLD: return "it has another kind of security";
    case WIFI_REASON_NO_AP_FOUND_IN_RSSI_THRESHOLD:
    case WIFI_REASON_BEACON_TIMEOUT: return "its signal is weak or gone";
    case WIFI_REASON_AUTH_FAIL:
    case WIFI_REASON_MIC_FAILURE:
    case WIFI_REASON_4WAY_HANDSHAKE_TIMEOUT:
    case WIFI_REASON_HANDSHAKE_TIMEOUT: return "login failed; check the password";
    case WIFI_REASON_ASSOC_TOOMANY: return "the access point is full";
    default: return "disconnected";
    }
}

void board_describe_network(char *text, size_t capacity) {
    const int news = wifi_news;
    if (board_is_online()) {
        snprintf(text, capacity, "ok");
    } else if (news > 0) {
        snprintf(text, capacity, "WiFi: %s (reason %d)", meaning_of(news), news);
    } else {
        snprintf(text, capacity, news == JOINED ? "WiFi: joined, but no address" : "not connected");
    }
}
