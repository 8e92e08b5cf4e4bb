#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/host.h"

bool host_get_setting(const char *name, char *value, size_t capacity) {
    char variable[64];
    snprintf(variable, sizeof variable, "EDGEFED_ESP32_%s", name);
    const char *given = getenv(variable);
    if (!given || strlen(given) >= capacity) return false;
    strcpy(value, given);
    return true;
}
