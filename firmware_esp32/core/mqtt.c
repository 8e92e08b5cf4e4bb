#include "core/mqtt.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/discovery.h"
#include "core/json.h"

#define HOME_ASSISTANT_STATUS "homeassistant/status"

static void notice_topic(const ef_mqtt *mqtt, char topic[EF_TOPIC_BYTES]) {
    snprintf(topic, EF_TOPIC_BYTES, "edgefed/models/%s", mqtt->device->settings->model);
}

bool ef_mqtt_start(ef_mqtt *mqtt, ef_device *device, const ef_broker *broker) {
    *mqtt = (ef_mqtt){.device = device, .broker = broker};
    if (device->settings->decisions) {
        ef_outbox *outbox = mqtt->outbox = calloc(1, sizeof *outbox);
        if (outbox) outbox->draft = fmemopen(outbox->draft_text, EF_MESSAGE_BYTES, "w");
        if (!outbox || !outbox->draft) return false;
        setvbuf(outbox->draft, NULL, _IONBF, 0);
    }
    device->mqtt = mqtt;
    return true;
}

static void set_connected(ef_mqtt *mqtt, bool connected) {
    mqtt->device->platform->lock();
    mqtt->connected = connected;
    /* A broker that has restarted may have forgotten all that it retained. */
    if (mqtt->outbox) mqtt->outbox->must_introduce = true;
    mqtt->device->platform->unlock();
    if (mqtt->outbox && connected) mqtt->broker->wake_sender();
}

void ef_mqtt_connected(ef_mqtt *mqtt) {
    char topic[EF_TOPIC_BYTES];
    notice_topic(mqtt, topic);
    if (!mqtt->broker->subscribe(topic)) return;
    if (mqtt->outbox) mqtt->broker->subscribe(HOME_ASSISTANT_STATUS);
    set_connected(mqtt, true);
}

void ef_mqtt_disconnected(ef_mqtt *mqtt) { set_connected(mqtt, false); }

static bool equals(const char *text, size_t bytes, const char *other) {
    return bytes == strlen(other) && memcmp(text, other, bytes) == 0;
}

void ef_mqtt_received(ef_mqtt *mqtt, const char *topic, size_t topic_bytes, const char *payload,
                      size_t payload_bytes) {
    char notices[EF_TOPIC_BYTES];
    notice_topic(mqtt, notices);
    /* A notice is not signed, so it is never read: it only brings the next poll forward. */
    if (equals(topic, topic_bytes, notices)) mqtt->device->platform->poll_now();
    if (equals(topic, topic_bytes, HOME_ASSISTANT_STATUS) &&
        equals(payload, payload_bytes, "online")) {
        set_connected(mqtt, true);
    }
}

/* The size of the message with its NUL, or 0 if it is too long. */
static uint32_t write_draft(ef_outbox *outbox, const ef_decision *decision) {
    rewind(outbox->draft);
    ef_json_decision(outbox->draft, decision);
    const long brace = ftell(outbox->draft) - 1;
    if (ferror(outbox->draft) || brace < 0 || brace >= EF_MESSAGE_BYTES) return 0;
    const long bytes = brace + 1 +
                       snprintf(outbox->draft_text + brace, (size_t)(EF_MESSAGE_BYTES - brace),
                                ",\"number\":%" PRIu32 ",\"format\":1}", outbox->number);
    return bytes <= EF_MESSAGE_BYTES ? (uint32_t)bytes : 0;
}

static void remove_oldest(ef_outbox *outbox) {
    const uint32_t bytes = (uint32_t)strlen(outbox->queue) + 1;
    outbox->queued_bytes -= bytes;
    memmove(outbox->queue, outbox->queue + bytes, outbox->queued_bytes);
}

void ef_mqtt_queue(ef_mqtt *mqtt, const ef_decision *decision) {
    ef_outbox *outbox = mqtt->outbox;
    if (!outbox) return;
    outbox->number++;
    ef_decision shorter = *decision;
    uint32_t bytes;
    while (!(bytes = write_draft(outbox, &shorter)) && shorter.suspect.count > 1) {
        shorter.suspect.count /= 2;
    }
    while (!bytes && shorter.cause_count--) bytes = write_draft(outbox, &shorter);
    mqtt->dropped += !bytes;
    for (; bytes > EF_QUEUE_BYTES - outbox->queued_bytes; mqtt->dropped++) remove_oldest(outbox);
    memcpy(outbox->queue + outbox->queued_bytes, outbox->draft_text, bytes);
    outbox->queued_bytes += bytes;
    mqtt->broker->wake_sender();
}

void ef_mqtt_model_changed(const ef_mqtt *mqtt) {
    if (mqtt->outbox) mqtt->broker->wake_sender();
}

/* The entities of other kinds get an empty message, which removes what an earlier model left. */
static bool introduce(const ef_mqtt *mqtt, ef_decision_kind kind) {
    const ef_settings *settings = mqtt->device->settings;
    const ef_broker *broker = mqtt->broker;
    char topic[EF_TOPIC_BYTES], *config = mqtt->outbox->config;
    for (uint32_t entity = 0; kind != EF_PENDING && entity < ef_entity_count; entity++) {
        ef_discovery_message(settings, entity, kind, broker->has_will, topic, config);
        if (!broker->publish(topic, config)) return false;
    }
    ef_availability_topic(settings, topic);
    return !broker->has_will || broker->publish(topic, "online");
}

bool ef_mqtt_send(ef_mqtt *mqtt) {
    ef_outbox *outbox = mqtt->outbox;
    const ef_device *device = mqtt->device;
    char topic[EF_TOPIC_BYTES];
    ef_decision_topic(device->settings, topic);
    for (;;) {
        device->platform->lock();
        const ef_decision_kind kind =
            device->slot == EF_NO_SLOT ? EF_PENDING : ef_model_kind(&device->live);
        const bool connected = mqtt->connected;
        const bool introduces = outbox->must_introduce || kind != outbox->introduced;
        if (connected && !outbox->decision_due && outbox->queued_bytes) {
            strcpy(outbox->decision, outbox->queue);
            remove_oldest(outbox);
            outbox->decision_due = true;
        }
        if (connected) outbox->must_introduce = false;
        device->platform->unlock();

        if (!connected || !(introduces || outbox->decision_due)) return true;
        if (introduces) {
            /* If there is no newer decision, the last one is the state to restore. */
            outbox->decision_due = *outbox->decision;
            outbox->introduced = kind;
            if (!introduce(mqtt, kind)) break;
        }
        if (outbox->decision_due && !mqtt->broker->publish(topic, outbox->decision)) return false;
        outbox->decision_due = false;
    }
    device->platform->lock();
    outbox->must_introduce = true;
    device->platform->unlock();
    return false;
}
