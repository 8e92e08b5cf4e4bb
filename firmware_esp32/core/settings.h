/* What provisioning tells a device. Every value is stored as text under the name of its field. */
#pragma once

#include <stddef.h>

#include "core/bundle.h"
#include "core/signature.h"

enum { EF_FIRST_KEY, EF_SPARE_KEY, EF_KEY_COUNT };

typedef struct {
    char wifi_ssid[33], wifi_password[65];
    char server[256]; /* http://HOST:PORT */
    char model[EF_NAME_BYTES + 1];
    char token[129];
    char mqtt[256], mqtt_user[65], mqtt_password[129];
    char device[65];
    uint8_t keys[EF_KEY_COUNT][EF_KEY_BYTES]; /* `key` and `spare_key`, in hexadecimal. */
    uint32_t poll_ms;
} ef_settings;

/* Copy a value with its NUL. False if it is absent or does not fit. */
typedef bool (*ef_get_setting)(const char *name, char *value, size_t capacity);

/* The name of the first setting that is missing or wrong, or NULL if all is well. */
const char *ef_settings_load(ef_settings *settings, ef_get_setting get);
