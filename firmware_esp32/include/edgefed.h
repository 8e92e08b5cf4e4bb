/* edgefed in your application: start it, give it samples, and act on its decisions.
 *
 * It keeps its model fresh from a task of its own, whenever your application has a network. It
 * never starts or changes WiFi, the default NVS partition or the default event loop.
 * docs/component.md is the guide. Any task may call these functions, but no interrupt.
 */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "core/sensor.h"
#include "core/status.h"

struct esp_mqtt_client;

/* Every member may be left out. */
typedef struct {
    /* The names and counts of the readings that you will give, and their rate. A new model that
     * needs others is then refused, and the old one stays. The readings must last for ever. */
    ef_sensor sensor;
    /* RAM for the model, reserved for good. The default of 104 KB holds any model that gets a
     * bundle. `edgefed bench mcu --run RUN` gives what one needs, as `arena_bytes`. */
    uint32_t arena_bytes;
    /* Its name at the server and the broker. The default is `esp32-` and the MAC address. */
    const char *device;
    /* Copies a setting with its NUL, or gives false. The default reads the NVS partition
     * `settings`, which `edgefed esp32 provision` makes. */
    bool (*get_setting)(const char *name, char *value, size_t capacity);
    /* Your own esp-mqtt client, to share in the place of a second connection. */
    struct esp_mqtt_client *mqtt;
    /* Have the task watchdog watch the updater. Its timeout must be 60 s or more. */
    bool watchdog;
} edgefed_config;

typedef enum {
    EDGEFED_PENDING, /* The sample was taken, and more are needed for a decision. */
    EDGEFED_LABEL,
    EDGEFED_VALUE,
    EDGEFED_ANOMALY,
} edgefed_kind;

#define EDGEFED_TEXT_BYTES 128

/* A copy, which no update changes. A text that does not fit ends in "...". */
typedef struct {
    edgefed_kind kind;
    uint32_t version; /* Of the model. */
    /* The features that were missing, marked, or far outside the training data, with `;` between
     * their names. Do not act on a decision that has any. */
    uint32_t suspect_count;
    char suspect[EDGEFED_TEXT_BYTES];

    /* EDGEFED_LABEL. A class's number can change with the version. */
    char label[EDGEFED_TEXT_BYTES];
    uint32_t label_index;
    float confidence;

    /* EDGEFED_VALUE, in the unit of the training data. */
    float value;

    /* EDGEFED_ANOMALY. A score above 1 is an anomaly, which has up to three features as causes. */
    float score;
    bool anomaly;
    char causes[EDGEFED_TEXT_BYTES];
} edgefed_decision;

/* No text is NULL, and those that are pointed to last for ever. */
typedef struct {
    const char *device, *firmware, *engine, *model;
    uint32_t version;                  /* 0 without a model. */
    uint32_t answers, suspect_answers; /* Since that version went live, or since the last reset. */
    uint32_t inference_us;             /* Of the last decision. */
    uint32_t window;                   /* In samples, or 0 if the model has none. */
    float sample_rate_hz;              /* What a model with a window was trained at, if known. */
    /* Empty unless the model detects anomalies. Else "ok", "learning", "none", "damaged", "of other
     * features", "incomplete", or "possibly stale" while nearly all answers are alarms. */
    const char *baseline;
    uint32_t samples_to_learn;
    uint32_t free_heap_bytes;
    const char *reset; /* Why the chip last started. */
    char network[64];  /* "ok", or why there is none. */
    const char *mqtt;  /* "off", "connected" or "not connected". */
    uint32_t unsent;   /* Decisions that were dropped, because the broker did not take them. */
    char poll[32];     /* How the last poll went. */
    char refusal[128]; /* Why the last bundle was refused. */
} edgefed_status;

/* Call it once, and before WiFi has divided the heap. When it returns, the model in flash is live,
 * if there is one. Gives NULL, or what is wrong. `config` may be NULL, and need not last. */
const char *edgefed_start(const edgefed_config *config);

/* Give one sample: a raw reading for each of the model's features, in any order. The model runs in
 * the calling task, and never waits for the network. It waits while a new model is being tested.
 *
 * The result is EF_OK, or a reason such as EF_NO_MODEL, EF_MISSING_FEATURE or EF_NO_BASELINE, which
 * `ef_status_text` puts in words. With any but the first, the decision is EDGEFED_PENDING. */
ef_status edgefed_give(const ef_reading *readings, size_t count, edgefed_decision *decision);

/* The next sample starts a new series. Call it after a pause, so that no window spans that. */
ef_status edgefed_reset(void);

/* Take the next samples as this device's normal ones, for an anomaly model. They get pending
 * decisions. Giving the last writes the baseline to flash, where it outlasts every update. */
ef_status edgefed_learn(uint32_t samples);

ef_status edgefed_get_status(edgefed_status *status);

/* Ask the server for a new model now, and not at the next poll. */
void edgefed_poll_now(void);

#ifdef __cplusplus
}
#endif
