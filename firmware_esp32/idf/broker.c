/* core/mqtt.c on esp-mqtt, with a task that sends. */
#include "core/discovery.h"
#include "freertos/FreeRTOS.h"
#include "freertos/task.h"
#include "idf/board.h"
#include "idf/trust.h"
#include "mqtt_client.h"

#define SENDER_STACK_BYTES 4096
#define CLIENT_OUTBOX_BYTES 6144
#define RETRY_MS 200

static ef_mqtt mqtt;
static esp_mqtt_client_handle_t client;
static bool must_start;
static TaskHandle_t sender;

static bool subscribe(const char *topic) {
    return esp_mqtt_client_subscribe_single(client, topic, 0) >= 0;
}

/* The limit is not the client's own, which would refuse a subscription too. */
static bool publish(const char *topic, const char *payload) {
    return esp_mqtt_client_get_outbox_size(client) < CLIENT_OUTBOX_BYTES &&
           esp_mqtt_client_enqueue(client, topic, payload, 0, 1, true, true) >= 0;
}

static void wake_sender(void) { xTaskNotifyGive(sender); }

static void keep_sending(void *) {
    for (;;) {
        ulTaskNotifyTake(pdTRUE, portMAX_DELAY);
        while (!ef_mqtt_send(&mqtt)) vTaskDelay(pdMS_TO_TICKS(RETRY_MS));
    }
}

static void on_event(void *, esp_event_base_t, int32_t id, void *data) {
    const esp_mqtt_event_t *event = data;
    if (id == MQTT_EVENT_CONNECTED) ef_mqtt_connected(&mqtt);
    if (id == MQTT_EVENT_DISCONNECTED) ef_mqtt_disconnected(&mqtt);
    if (id == MQTT_EVENT_DATA) {
        ef_mqtt_received(&mqtt, event->topic, (size_t)event->topic_len, event->data,
                         (size_t)event->data_len);
    }
}

static esp_mqtt_client_handle_t own_client(const ef_settings *settings, const char *ca) {
    char availability[EF_TOPIC_BYTES];
    ef_availability_topic(settings, availability);
    esp_mqtt_client_config_t config = {
        .broker.address.uri = settings->mqtt,
        .broker.verification.certificate = ca,
        .broker.verification.crt_bundle_attach = ca ? NULL : BOARD_PUBLIC_AUTHORITIES,
        .credentials.client_id = settings->device,
    };
    if (*settings->mqtt_user) {
        config.credentials.username = settings->mqtt_user;
        config.credentials.authentication.password = settings->mqtt_password;
    }
    if (settings->decisions) {
        config.session.last_will.topic = availability;
        config.session.last_will.msg = "offline";
        config.session.last_will.qos = 1;
        config.session.last_will.retain = true;
    }
    return esp_mqtt_client_init(&config);
}

bool board_start_mqtt(ef_device *device, struct esp_mqtt_client *shared, const char *ca) {
    static ef_broker broker = {
        .subscribe = subscribe, .publish = publish, .wake_sender = wake_sender};
    must_start = broker.has_will = !shared;
    client = shared ? shared : own_client(device->settings, ca);
    const bool ready =
        client &&
        (!device->settings->decisions ||
         xTaskCreate(keep_sending, "edgefed mqtt", SENDER_STACK_BYTES, NULL, 1, &sender) ==
             pdPASS) &&
        ef_mqtt_start(&mqtt, device, &broker) &&
        esp_mqtt_client_register_event(client, MQTT_EVENT_ANY, on_event, NULL) == ESP_OK;
    /* It may have connected before there was anyone to tell. If not, subscribing fails. */
    if (ready && shared) ef_mqtt_connected(&mqtt);
    return ready;
}

void board_connect_mqtt(void) {
    if (must_start) must_start = esp_mqtt_client_start(client) != ESP_OK;
}
