#include "core/device.h"

#include <string.h>

#include "core/mqtt.h"
#include "core/readings.h"
#include "core/slot.h"

#define NO_KEY (-1)
#define RATE_TOLERANCE 1.1f

static int key_of(const ef_device *device, const ef_bundle_header *header) {
    for (int key = 0; key < EF_KEY_COUNT; key++) {
        if (memcmp(device->settings->keys[key] + 1, header->key_id, EF_KEY_ID_BYTES) == 0)
            return key;
    }
    return NO_KEY;
}

/* A version signed again with the spare key counts as newer, so that the first key can retire.
 * So does one in a higher format, which a device needs after its firmware has been upgraded. */
static bool newer(const ef_device *device, const ef_bundle_header *a, const ef_bundle_header *b) {
    if (a->version != b->version) return a->version > b->version;
    if (key_of(device, a) != key_of(device, b)) return key_of(device, a) > key_of(device, b);
    return a->format > b->format;
}

uint32_t ef_device_version(const ef_device *device) {
    return device->slot == EF_NO_SLOT ? 0 : device->live.bundle.header.version;
}

int ef_device_spare_slot(const ef_device *device) { return device->slot == 0 ? 1 : 0; }

static bool is_learning(const ef_device *device) {
    return device->slot != EF_NO_SLOT && device->live.samples_to_learn;
}

ef_status ef_device_wants(const ef_device *device, const ef_bundle_header *header) {
    if (strcmp(header->name, device->settings->model) != 0) return EF_OTHER_MODEL;
    const int key = key_of(device, header);
    if (key == NO_KEY) return EF_UNKNOWN_KEY;
    if (device->slot != EF_NO_SLOT) {
        const ef_bundle_header *live = &device->live.bundle.header;
        /* Whoever has the spare key has given up the first, perhaps because it leaked. */
        if (key < key_of(device, live)) return EF_RETIRED_KEY;
        if (!newer(device, header, live)) return EF_NOT_NEWER;
    }
    if (header->total_bytes > ef_slot_room_bytes(&device->platform->flash)) return EF_TOO_LARGE;
    if (header->arena_bytes > device->platform->arena_bytes) return EF_ARENA_TOO_SMALL;
    device->platform->lock();
    const bool learning = is_learning(device);
    device->platform->unlock();
    return learning ? EF_LEARNING : EF_OK;
}

static void take_up_baseline(const ef_device *device, ef_model *model) {
    const ef_baseline *baseline;
    model->watch.state =
        ef_baseline_find(&device->platform->flash, device->settings->model, &baseline);
    if (model->watch.state == EF_OK) ef_watch_use(&model->watch, &model->bundle, baseline);
    ef_model_reset(model);
}

/* If no baseline can be made or stored, the old one is taken up again. */
static ef_status end_learning(ef_device *device) {
    ef_model *live = &device->live;
    ef_status status = ef_learner_finish(&live->learner, &live->bundle);
    if (status == EF_OK) {
        status = ef_baseline_store(&device->platform->flash, device->settings->model,
                                   live->learner.draft);
    }
    take_up_baseline(device, live);
    return status;
}

ef_status ef_device_reset(ef_device *device) {
    if (device->slot == EF_NO_SLOT) return EF_NO_MODEL;
    ef_model_reset(&device->live);
    return EF_OK;
}

ef_status ef_device_learn(ef_device *device, uint32_t samples) {
    return device->slot == EF_NO_SLOT ? EF_NO_MODEL : ef_model_learn(&device->live, samples);
}

const char *ef_device_baseline(const ef_device *device) {
    const ef_watch *watch = &device->live.watch;
    if (device->slot == EF_NO_SLOT || ef_model_kind(&device->live) != EF_ANOMALY) return "";
    if (is_learning(device)) return "learning";
    if (watch->state == EF_DAMAGED_BASELINE) return "damaged";
    if (watch->state == EF_OTHER_BASELINE) return "of other features";
    if (watch->state != EF_OK) return "none";
    if (watch->alarms >= EF_STALE_ALARMS) return "possibly stale";
    return watch->unwatched ? "incomplete" : "ok";
}

ef_status ef_device_answer(ef_device *device, ef_decision *decision) {
    const uint32_t start_us = device->platform->clock_us();
    const bool learning = is_learning(device);
    EF_TRY(ef_model_answer(&device->live, decision));
    if (learning && !is_learning(device)) return end_learning(device);
    if (decision->kind == EF_PENDING) return EF_OK;
    device->inference_us = device->platform->clock_us() - start_us;
    ef_counts_add(&device->counts, decision, device->inference_us);
    if (device->mqtt) ef_mqtt_queue(device->mqtt, decision);
    return EF_OK;
}

ef_status ef_device_give(ef_device *device, ef_sensor sensor, ef_decision *decision) {
    if (device->slot == EF_NO_SLOT) return EF_NO_MODEL;
    if (!ef_readings_set(&device->live, sensor)) return EF_MISSING_FEATURE;
    return ef_device_answer(device, decision);
}

/* A sensor's clock may be some percent off its nominal rate. An unknown rate fits any. */
static bool same_rate(float a, float b) {
    return a == 0 || b == 0 || (a <= b * RATE_TOLERANCE && b <= a * RATE_TOLERANCE);
}

/* Nothing past the header is read until the signature has been checked. */
static ef_status read_trusted(ef_device *device, int slot, ef_model *model) {
    const uint8_t *bytes = ef_slot_bundle(&device->platform->flash, slot);
    ef_bundle_header header;
    EF_TRY(ef_bundle_read_header(&header, bytes));
    EF_TRY(ef_device_wants(device, &header));
    if (!ef_signed_by(device->settings->keys[key_of(device, &header)], bytes, header.total_bytes)) {
        return EF_BAD_SIGNATURE;
    }
    EF_TRY(ef_bundle_read(&model->bundle, bytes, header.total_bytes));
    if (ef_model_kind(model) == EF_ANOMALY && !device->platform->flash.mapped[EF_BASELINE_AREA]) {
        return EF_NO_BASELINE_AREA;
    }
    if (!same_rate(device->sensor.rate_hz, model->bundle.windowing.rate_hz)) return EF_OTHER_RATE;
    device->missing_feature = device->sensor.count ? ef_readings_lack(model, device->sensor) : NULL;
    return device->missing_feature ? EF_MISSING_FEATURE : EF_OK;
}

static ef_status load(const ef_device *device, ef_model *model) {
    const ef_platform *platform = device->platform;
    EF_TRY(ef_model_load(model, (ef_arena){platform->arena, platform->arena_bytes}));
    if (ef_model_kind(model) == EF_ANOMALY) take_up_baseline(device, model);
    return EF_OK;
}

static ef_status go_live(ef_device *device, int slot) {
    const ef_platform *platform = device->platform;
    ef_model next = {.engine = device->engine};
    EF_TRY(read_trusted(device, slot, &next));

    /* There is one arena, so inference waits while the new model is tested in it. */
    platform->lock();
    if (is_learning(device)) {
        platform->unlock();
        return EF_LEARNING;
    }
    ef_status status = load(device, &next);
    if (status == EF_OK && !ef_slot_accepted(&platform->flash, slot) &&
        !ef_slot_accept(&platform->flash, slot)) {
        status = EF_FLASH_FAILED;
    }
    if (status == EF_OK) {
        device->live = next;
        device->slot = slot;
        device->counts = (ef_counts){.series = platform->random()};
        if (device->mqtt) ef_mqtt_model_changed(device->mqtt);
    } else if (device->slot != EF_NO_SLOT && load(device, &device->live) != EF_OK) {
        device->slot = EF_NO_SLOT;
    }
    platform->unlock();
    return status;
}

ef_status ef_device_switch(ef_device *device) {
    return go_live(device, ef_device_spare_slot(device));
}

void ef_device_boot(ef_device *device) {
    const ef_flash *flash = &device->platform->flash;
    ef_bundle_header headers[2] = {0};
    for (int slot = 0; slot < 2; slot++) {
        ef_bundle_read_header(&headers[slot], ef_slot_bundle(flash, slot));
    }
    const int newest = newer(device, &headers[1], &headers[0]) ? 1 : 0;
    device->slot = EF_NO_SLOT;
    if (ef_slot_accepted(flash, newest)) go_live(device, newest);
    if (device->slot == EF_NO_SLOT && ef_slot_accepted(flash, !newest)) go_live(device, !newest);
}
