/* The platform of a device without a board: a file for flash, and this machine's sockets. */
#pragma once

#include "core/platform.h"

/* Make the file, all erased, if it is not there. On failure, errno says why. */
bool host_open_flash(ef_flash *flash, const char *path);

extern const ef_http host_http;
