/* The platform of a device without a board: a file for flash, and this machine's sockets. */
#pragma once

#include "core/mqtt.h"
#include "core/platform.h"

/* Make the file, all erased, if it is not there. On failure, errno says why. */
bool host_open_flash(ef_flash *flash, const char *path);

/* A setting such as `server` is the environment variable EDGEFED_ESP32_server. */
bool host_get_setting(const char *name, char *value, size_t capacity);

extern const ef_http host_http;

/* One connection at a time, which is closed even if it could not be opened. */
bool host_open_connection(const char *host, const char *port, bool secure, bool *untrusted);
bool host_send(const char *text);
/* The number of bytes that came, or 0 if no more are coming. */
uint32_t host_receive(uint8_t *bytes, uint32_t count);
void host_close_connection(void);

/* Use the MQTT client at the other end of a socket. False if that cannot be started. */
bool host_start_mqtt(ef_device *device, int socket);
/* A pipe's rows come faster than any sensor's, so each waits for its decision to be sent. */
void host_send_decisions(void);
