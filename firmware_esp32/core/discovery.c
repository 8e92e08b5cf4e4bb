#include "core/discovery.h"

#define OWN_TOPIC "edgefed/esp32/%s/"
#define MEASUREMENT ",\"state_class\":\"measurement\""
#define PROBLEM ",\"device_class\":\"problem\""

/* A label's sensor is plain text: Home Assistant refuses one with a unit or a state class. */
static const struct {
    ef_decision_kind kind; /* EF_PENDING stands for every kind. */
    const char *component, *key, *name, *state, *more;
} entities[] = {
    {EF_LABEL, "sensor", "label", "Label", "value_json.label", ""},
    {EF_LABEL, "sensor", "confidence", "Confidence", "(100 * value_json.confidence) | round(1)",
     MEASUREMENT ",\"unit_of_measurement\":\"%\""},
    {EF_VALUE, "sensor", "value", "Value", "value_json.value", MEASUREMENT},
    {EF_ANOMALY, "sensor", "score", "Score", "value_json.score", MEASUREMENT},
    {EF_ANOMALY, "binary_sensor", "anomaly", "Anomaly", "'ON' if value_json.anomaly else 'OFF'",
     PROBLEM},
    {EF_PENDING, "binary_sensor", "suspect", "Suspect input",
     "'ON' if 'suspect' in value_json else 'OFF'", PROBLEM},
};

const uint32_t ef_entity_count = sizeof entities / sizeof *entities;

void ef_decision_topic(const ef_settings *settings, char topic[EF_TOPIC_BYTES]) {
    snprintf(topic, EF_TOPIC_BYTES, OWN_TOPIC "decision", settings->device);
}

void ef_availability_topic(const ef_settings *settings, char topic[EF_TOPIC_BYTES]) {
    snprintf(topic, EF_TOPIC_BYTES, OWN_TOPIC "availability", settings->device);
}

/* The device's and the model's names are plain, so neither needs escaping. */
void ef_discovery_message(const ef_settings *settings, uint32_t entity, ef_decision_kind kind,
                          bool has_will, char topic[EF_TOPIC_BYTES],
                          char payload[EF_MESSAGE_BYTES]) {
    const char *device = settings->device, *key = entities[entity].key;
    char id[sizeof settings->device], will[EF_TOPIC_BYTES] = "";
    strcpy(id, device);
    for (char *dot; (dot = strchr(id, '.'));) *dot = '_'; /* Home Assistant takes none here. */
    snprintf(topic, EF_TOPIC_BYTES, "homeassistant/%s/edgefed_%s_%s/config",
             entities[entity].component, id, key);
    *payload = '\0';
    if (entities[entity].kind != kind && entities[entity].kind != EF_PENDING) return;
    if (has_will) {
        snprintf(will, sizeof will, ",\"availability_topic\":\"" OWN_TOPIC "availability\"",
                 device);
    }
    snprintf(payload, EF_MESSAGE_BYTES,
             "{\"name\":\"%s\",\"unique_id\":\"edgefed_%s_%s\","
             "\"state_topic\":\"" OWN_TOPIC
             "decision\",\"value_template\":\"{{ %s }}\"%s%s,"
             "\"device\":{\"identifiers\":[\"edgefed_%s\"],\"name\":\"%s\",\"model\":\"%s\"},"
             "\"origin\":{\"name\":\"edgefed\",\"sw_version\":\"" EF_FIRMWARE_VERSION "\"}}",
             entities[entity].name, device, key, device, entities[entity].state,
             entities[entity].more, will, device, device, settings->model);
}
