/* The glue between the portable core and ESP-IDF. */
#pragma once

#include "core/platform.h"
#include "core/settings.h"

/* The name of the first setting that is missing or wrong, or NULL if all is well. */
const char *board_load_settings(ef_settings *settings);
void board_open_flash(ef_flash *flash);

/* Its calls feed the watchdog of the task that makes them. */
extern const ef_http board_http;

/* Join the WiFi network and stay on it. `poll_now` is called on each new address and notice. */
void board_start_network(const ef_settings *settings, void (*poll_now)(void));

void board_start_serial(void);
/* What has arrived, after a short wait if nothing has. */
size_t board_read_serial(char *bytes, size_t capacity);
