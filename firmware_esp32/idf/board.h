/* The glue between the portable core and ESP-IDF. */
#pragma once

#include "core/mqtt.h"
#include "core/platform.h"
#include "core/settings.h"

struct esp_mqtt_client;

/* storage.c */
bool board_get_stored_setting(const char *name, char *value, size_t capacity);
/* NULL, or what is wrong with the partitions. */
const char *board_open_flash(ef_flash *flash);

/* http.c. `ca` is PEM, or NULL for the public authorities. `feed` is called before each wait. */
ef_http board_http(const char *ca, void (*feed)(void));

/* network.c. It only looks on, and is safe before the application has set any network up. */
bool board_is_online(void);
void board_watch_wifi(void);
void board_describe_network(char *text, size_t capacity);

/* broker.c. With no `shared` client it makes its own, which must not connect until there is a
 * network. False if there is no memory. */
bool board_start_mqtt(ef_device *device, struct esp_mqtt_client *shared, const char *ca);
void board_connect_mqtt(void);

/* reset.c */
const char *board_reset_reason(void);
