/* The platform of a device without a board: a file for flash, and this machine's sockets. */
#pragma once

#include "core/platform.h"

/* Make the file, all erased, if it is not there. On failure, errno says why. */
bool host_open_flash(ef_flash *flash, const char *path);

/* A setting such as `server` is the environment variable EDGEFED_ESP32_server. */
bool host_get_setting(const char *name, char *value, size_t capacity);

extern const ef_http host_http;
