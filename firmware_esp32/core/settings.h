/* What provisioning tells a device. Every value is stored as text under the name of its field. */
#pragma once

#include <stddef.h>

#include "core/bundle.h"
#include "core/signature.h"

enum { EF_FIRST_KEY, EF_SPARE_KEY, EF_KEY_COUNT };

typedef struct {
    char server[256]; /* http://HOST:PORT, or https */
    char model[EF_NAME_BYTES + 1];
    char token[129];
    char mqtt[256], mqtt_user[65], mqtt_password[129];
    char device[65];
    uint8_t keys[EF_KEY_COUNT][EF_KEY_BYTES]; /* `key` and `spare_key`, in hexadecimal. */
    uint32_t poll_ms;
    bool decisions; /* They go to the broker. It is stored as 1. */
} ef_settings;

/* The setting `ca`, which each platform hands to its own TLS: certificates in PEM, to trust in the
 * place of the usual ones. This is the most that NVS holds in one text, with the NUL. */
#define EF_CA_BYTES 4000

/* Copy a value with its NUL. False if it is absent or does not fit. */
typedef bool (*ef_get_setting)(const char *name, char *value, size_t capacity);

/* The name of the first setting that is missing or wrong, or NULL if all is well. */
const char *ef_settings_load(ef_settings *settings, ef_get_setting get);
