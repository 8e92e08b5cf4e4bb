/* A device's live model: which bundle it trusts, and how it changes to another. */
#pragma once

#include "core/counts.h"
#include "core/model.h"
#include "core/platform.h"
#include "core/sensor.h"
#include "core/settings.h"

#define EF_FIRMWARE_VERSION "0.2.0"
#define EF_NO_SLOT (-1)

typedef struct {
    /* Set before booting. */
    const ef_platform *platform;
    const ef_settings *settings;
    const ef_engine *engine;
    ef_sensor sensor; /* Its values are not used. */

    struct ef_mqtt *mqtt; /* NULL without a broker. */

    /* Only the updater's task changes these, and under the lock. Other tasks take it to read. */
    int slot;
    ef_model live;
    char last_poll[32], last_refusal[128];
    const char *missing_feature; /* After EF_MISSING_FEATURE, its name in the refused bundle. */

    /* Whoever answers a sample changes these, under the lock. */
    uint32_t inference_us;
    ef_counts counts;
} ef_device;

/* Start on the newest accepted bundle that still passes every check, if there is one. */
void ef_device_boot(ef_device *device);

/* 0 without a model. */
uint32_t ef_device_version(const ef_device *device);
int ef_device_spare_slot(const ef_device *device);

/* Whether a bundle with this header could replace the live one. */
ef_status ef_device_wants(const ef_device *device, const ef_bundle_header *header);

/* Check and test the bundle in the spare slot. Only then does it become live. */
ef_status ef_device_switch(ef_device *device);

/* Answer the sample that has been set in `live`. The lock is held from its first value until the
 * decision has been used. Every sample comes this way, whatever its source. */
ef_status ef_device_answer(ef_device *device, ef_decision *decision);

/* The next sample starts a new series. The lock is held. */
ef_status ef_device_reset(ef_device *device);

/* Take the next samples as the normal ones, and store their baseline after the last. Until then no
 * other bundle goes live, and the old baseline stays in flash. The lock is held. */
ef_status ef_device_learn(ef_device *device, uint32_t samples);

/* A word or two for the status, which is empty unless the model detects anomalies. */
const char *ef_device_baseline(const ef_device *device);

/* Set the sample from a sensor's readings, and answer it. The lock is held as above. */
ef_status ef_device_give(ef_device *device, ef_sensor sensor, ef_decision *decision);
