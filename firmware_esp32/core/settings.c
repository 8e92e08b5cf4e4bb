#include "core/settings.h"

#include <stdlib.h>
#include <string.h>

#define FORMAT_VERSION "1"
#define MAX_POLL_MS (24u * 3600 * 1000)

static bool load_key(ef_get_setting get, const char *name, uint8_t key[EF_KEY_BYTES]) {
    char hex[2 * EF_KEY_BYTES + 1];
    if (!get(name, hex, sizeof hex) || strspn(hex, "0123456789abcdef") != sizeof hex - 1) {
        return false;
    }
    for (int i = 0; i < EF_KEY_BYTES; i++) {
        const char pair[] = {hex[2 * i], hex[2 * i + 1], '\0'};
        key[i] = (uint8_t)strtoul(pair, NULL, 16);
    }
    return true;
}

/* Such a name can stand as it is in a path, a header, a topic and JSON. */
static bool is_plain(const char *name) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return *name && !name[strspn(name, plain)];
}

const char *ef_settings_load(ef_settings *settings, ef_get_setting get) {
#define LOAD(field) get(#field, settings->field, sizeof settings->field)
    char text[16];
    memset(settings, 0, sizeof *settings);
    if (!get("format", text, sizeof text) || strcmp(text, FORMAT_VERSION) != 0) return "format";
    if (!LOAD(server)) return "server";
    if (!LOAD(model) || !is_plain(settings->model)) return "model";
    if (!load_key(get, "key", settings->keys[EF_FIRST_KEY])) return "key";
    if (!load_key(get, "spare_key", settings->keys[EF_SPARE_KEY])) return "spare_key";
    const unsigned long poll_ms = get("poll_ms", text, sizeof text) ? strtoul(text, NULL, 10) : 0;
    if (poll_ms == 0 || poll_ms > MAX_POLL_MS) return "poll_ms";
    settings->poll_ms = (uint32_t)poll_ms;
    /* These may be absent. */
    LOAD(token);
    LOAD(mqtt);
    LOAD(mqtt_user);
    LOAD(mqtt_password);
    settings->decisions = get("decisions", text, sizeof text) && strcmp(text, "1") == 0;
    return LOAD(device) && !is_plain(settings->device) ? "device" : NULL;
#undef LOAD
}
