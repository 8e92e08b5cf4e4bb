/* The MQTT client is Paho's, in the process that started this one, at the other end of a socket.
 *
 * Lines come in as `connected`, `disconnected` and `message TOPIC PAYLOAD`. They go out as
 * `subscribe TOPIC` and `publish TOPIC PAYLOAD`.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "host/host.h"

static ef_mqtt mqtt;
static FILE *from_client, *to_client;
static sem_t due;
static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;

static bool subscribe(const char *topic) { return fprintf(to_client, "subscribe %s\n", topic) > 0; }

static bool publish(const char *topic, const char *payload) {
    return fprintf(to_client, "publish %s %s\n", topic, payload) > 0;
}

static void wake_sender(void) { sem_post(&due); }

void host_send_decisions(void) {
    pthread_mutex_lock(&sending);
    if (mqtt.outbox) ef_mqtt_send(&mqtt);
    pthread_mutex_unlock(&sending);
}

static void *keep_sending(void *unused) {
    for (;; host_send_decisions()) sem_wait(&due);
    return unused;
}

static bool take_event(void) {
    char line[2 * EF_TOPIC_BYTES], topic[EF_TOPIC_BYTES], payload[16] = "";
    if (!fgets(line, sizeof line, from_client)) return false;
    if (strcmp(line, "connected\n") == 0) ef_mqtt_connected(&mqtt);
    if (strcmp(line, "disconnected\n") == 0) ef_mqtt_disconnected(&mqtt);
    if (sscanf(line, "message %159s %15s", topic, payload) >= 1) {
        ef_mqtt_received(&mqtt, topic, strlen(topic), payload, strlen(payload));
    }
    return true;
}

static void *keep_listening(void *unused) {
    while (take_event()) continue;
    return unused;
}

bool host_start_mqtt(ef_device *device, int socket) {
    static const ef_broker broker = {subscribe, publish, wake_sender, true};
    from_client = fdopen(socket, "r");
    to_client = fdopen(socket, "w");
    if (!from_client || !to_client || sem_init(&due, 0, 0) != 0) return false;
    setvbuf(to_client, NULL, _IOLBF, 2 * EF_MESSAGE_BYTES);
    if (!ef_mqtt_start(&mqtt, device, &broker)) return false;
    /* Rows that are piped in should meet the broker, so its first answer comes before them. */
    if (mqtt.outbox) take_event();
    pthread_t thread;
    return pthread_create(&thread, NULL, keep_listening, NULL) == 0 &&
           pthread_create(&thread, NULL, keep_sending, NULL) == 0;
}
