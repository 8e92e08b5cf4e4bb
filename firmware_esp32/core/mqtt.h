/* A device's part in MQTT: notices of new models come in, and on request decisions go out.
 *
 * Whoever answers a sample only adds to a queue. A client's calls can wait for its network, so
 * another task makes them, outside the device's lock.
 */
#pragma once

#include <stdio.h>

#include "core/device.h"

#define EF_TOPIC_BYTES 160
#define EF_MESSAGE_BYTES 1024
#define EF_QUEUE_BYTES 4096

/* An MQTT client, which reconnects by itself. */
typedef struct {
    bool (*subscribe)(const char *topic);
    /* Retained, at QoS 1. False if it cannot take the message now. */
    bool (*publish)(const char *topic, const char *payload);
    /* Have the sending task call `ef_mqtt_send`. It must not wait. */
    void (*wake_sender)(void);
    /* Whether the client's will is "offline", on the topic that `ef_availability_topic` gives. */
    bool has_will;
} ef_broker;

/* Only a device that sends its decisions has one. */
typedef struct {
    /* Under the device's lock. */
    FILE *draft;
    char draft_text[EF_MESSAGE_BYTES], queue[EF_QUEUE_BYTES];
    uint32_t queued_bytes, number;
    bool must_introduce;

    /* The sending task's own. */
    ef_decision_kind introduced;
    char decision[EF_MESSAGE_BYTES], config[EF_MESSAGE_BYTES];
    bool decision_due;
} ef_outbox;

typedef struct ef_mqtt {
    ef_device *device;
    const ef_broker *broker;
    ef_outbox *outbox;
    /* Under the device's lock. */
    bool connected;
    uint32_t dropped;
} ef_mqtt;

/* Join a device that has booted. With the setting `decisions` this takes an outbox from the heap,
 * and gives false if there is no room. */
bool ef_mqtt_start(ef_mqtt *mqtt, ef_device *device, const ef_broker *broker);

/* The client's events. Their texts need no NUL. */
void ef_mqtt_connected(ef_mqtt *mqtt);
void ef_mqtt_disconnected(ef_mqtt *mqtt);
void ef_mqtt_received(ef_mqtt *mqtt, const char *topic, size_t topic_bytes, const char *payload,
                      size_t payload_bytes);

/* Under the device's lock. A full queue drops its oldest. */
void ef_mqtt_queue(ef_mqtt *mqtt, const ef_decision *decision);
void ef_mqtt_model_changed(const ef_mqtt *mqtt);

/* Send all that is due. False if the client refused some, and this should soon be called again. */
bool ef_mqtt_send(ef_mqtt *mqtt);
