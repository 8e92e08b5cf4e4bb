/* What a device reports of decisions that are made up, to a broker that is made up.
 *
 * Its arguments are `label`, `value`, `anomaly`, `pending` and `crowded`, which each make a
 * decision; `connect`, `disconnect`, `busy=N`, `send`, `counts`, `dropped` and `discover=KIND`.
 */
#include <string.h>

#include "core/discovery.h"
#include "core/json.h"
#include "test/rig.h"

static ef_mqtt mqtt;
static ef_counts counts;
static unsigned busy_at; /* The broker refuses that message from now, and no other. */

static bool subscribe(const char *topic) { return *topic; }
static void wake_sender(void) {}

static bool publish(const char *topic, const char *payload) {
    CHECK(!rig_locked());
    if (busy_at && --busy_at == 0) return false;
    ef_json_field(stdout, "{", "topic", topic);
    printf(",\"payload\":%s}\n", *payload == '{' ? payload : *payload ? "true" : "null");
    return true;
}

static void decide(const char *word) {
    static char names[300 * 10];
    static uint8_t all[40];
    static uint32_t next_label;
    for (int i = 0; i < 300; i++) sprintf(names + 10 * i, "column%03d", i);
    memset(all, 0xff, sizeof all);
    ef_decision decision = {.version = 7, .features = names, .suspect.bits = all, .label = "cat"};
    if (strcmp(word, "value") == 0) {
        decision.kind = EF_VALUE;
        decision.value = -2.5f;
    } else if (strcmp(word, "anomaly") == 0) {
        decision.kind = EF_ANOMALY;
        decision.score = 1.25f;
        decision.anomaly = true;
        decision.suspect.count = 1;
    } else if (strcmp(word, "pending") != 0) {
        decision.kind = EF_LABEL;
        decision.label_index = next_label++;
        decision.suspect.count = strcmp(word, "crowded") == 0 ? 300 : 0;
    }
    ef_counts_add(&counts, &decision, 10);
    if (decision.kind != EF_PENDING) ef_mqtt_queue(&mqtt, &decision);
}

static void discover(unsigned kind) {
    char topic[EF_TOPIC_BYTES], payload[EF_MESSAGE_BYTES];
    for (uint32_t entity = 0; entity < ef_entity_count; entity++) {
        ef_discovery_message(rig.device.settings, entity, kind, true, topic, payload);
        publish(topic, payload);
    }
}

int main(int count, char **words) {
    static const ef_broker broker = {subscribe, publish, wake_sender, true};
    rig_start();
    rig_boot();
    CHECK(ef_mqtt_start(&mqtt, &rig.device, &broker));
    for (int i = 1; i < count; i++) {
        char text[EF_COUNTS_TEXT_BYTES];
        unsigned kind;
        if (strcmp(words[i], "connect") == 0) {
            ef_mqtt_connected(&mqtt);
        } else if (strcmp(words[i], "disconnect") == 0) {
            ef_mqtt_disconnected(&mqtt);
        } else if (strcmp(words[i], "send") == 0) {
            while (!ef_mqtt_send(&mqtt)) continue;
        } else if (strcmp(words[i], "counts") == 0) {
            ef_counts_write(&counts, text);
            printf("\"%s\"\n", text);
        } else if (strcmp(words[i], "dropped") == 0) {
            printf("%u\n", (unsigned)mqtt.dropped);
        } else if (sscanf(words[i], "discover=%u", &kind) == 1) {
            discover(kind);
        } else if (sscanf(words[i], "busy=%u", &busy_at) != 1) {
            decide(words[i]);
        }
    }
    return 0;
}
