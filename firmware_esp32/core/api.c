#include "core/api.h"

#include <string.h>

#include "core/mqtt.h"

static ef_device *attached;

void ef_api_attach(ef_device *device) { attached = device; }
ef_device *ef_api_device(void) { return attached; }

/* What does not fit is cut between two UTF-8 characters. */
static bool add_text(char text[EDGEFED_TEXT_BYTES], const char *more) {
    const size_t length = strlen(text), wanted = strlen(more);
    const size_t room = EDGEFED_TEXT_BYTES - 1 - length;
    memcpy(text + length, more, wanted <= room ? wanted + 1 : room);
    if (wanted <= room) return true;
    size_t end = EDGEFED_TEXT_BYTES - sizeof "...";
    while (end && (text[end] & 0xc0) == 0x80) end--;
    strcpy(text + end, "...");
    return false;
}

static void copy_names(char text[EDGEFED_TEXT_BYTES], ef_feature_set set, const char *features) {
    ef_name_walk walk = {.left = set, .name = features};
    for (const char *name; (name = ef_walk_names(&walk));) {
        if (!add_text(text, name) || (walk.left.count && !add_text(text, ";"))) return;
    }
}

static void copy_decision(edgefed_decision *copy, const ef_decision *decision) {
    copy->version = decision->version;
    switch (decision->kind) {
    case EF_PENDING: return;
    case EF_LABEL:
        copy->kind = EDGEFED_LABEL;
        add_text(copy->label, decision->label);
        copy->label_index = decision->label_index;
        copy->confidence = decision->confidence;
        break;
    case EF_VALUE:
        copy->kind = EDGEFED_VALUE;
        copy->value = decision->value;
        break;
    case EF_ANOMALY:
        copy->kind = EDGEFED_ANOMALY;
        copy->score = decision->score;
        copy->anomaly = decision->anomaly;
        for (uint32_t i = 0; i < decision->cause_count; i++) {
            if ((i && !add_text(copy->causes, ";")) || !add_text(copy->causes, decision->causes[i]))
                break;
        }
        break;
    }
    copy->suspect_count = decision->suspect.count;
    copy_names(copy->suspect, decision->suspect, decision->features);
}

ef_status edgefed_give(const ef_reading *readings, size_t count, edgefed_decision *copy) {
    *copy = (edgefed_decision){.kind = EDGEFED_PENDING};
    if (!attached) return EF_NOT_STARTED;
    ef_decision decision;
    attached->platform->lock();
    const ef_status status = ef_device_give(attached, (ef_sensor){readings, count}, &decision);
    if (status == EF_OK) copy_decision(copy, &decision);
    attached->platform->unlock();
    return status;
}

ef_status edgefed_reset(void) {
    if (!attached) return EF_NOT_STARTED;
    attached->platform->lock();
    const ef_status status = ef_device_reset(attached);
    attached->platform->unlock();
    return status;
}

ef_status edgefed_learn(uint32_t samples) {
    if (!attached) return EF_NOT_STARTED;
    attached->platform->lock();
    const ef_status status = ef_device_learn(attached, samples);
    attached->platform->unlock();
    return status;
}

void ef_read_status(const ef_device *device, edgefed_status *status) {
    const ef_platform *platform = device->platform;
    *status = (edgefed_status){
        .device = device->settings->device,
        .firmware = EF_FIRMWARE_VERSION,
        .engine = device->engine->name,
        .model = device->settings->model,
        .free_heap_bytes = platform->free_heap_bytes ? platform->free_heap_bytes() : 0,
        .reset = platform->reset_reason ? platform->reset_reason : "",
        .mqtt = "off",
    };
    if (platform->describe_network) {
        platform->describe_network(status->network, sizeof status->network);
    }
    platform->lock();
    status->version = ef_device_version(device);
    status->baseline = ef_device_baseline(device);
    if (status->version) {
        status->window = device->live.bundle.windowing.window;
        status->sample_rate_hz = device->live.bundle.windowing.rate_hz;
        status->samples_to_learn = device->live.samples_to_learn;
    }
    status->answers = device->counts.answers;
    status->suspect_answers = device->counts.suspect;
    status->inference_us = device->inference_us;
    if (device->mqtt) {
        status->mqtt = device->mqtt->connected ? "connected" : "not connected";
        status->unsent = device->mqtt->dropped;
    }
    _Static_assert(sizeof status->poll == sizeof device->last_poll, "it is copied whole");
    _Static_assert(sizeof status->refusal == sizeof device->last_refusal, "it is copied whole");
    strcpy(status->poll, device->last_poll);
    strcpy(status->refusal, device->last_refusal);
    platform->unlock();
}

ef_status edgefed_get_status(edgefed_status *status) {
    if (!attached) return EF_NOT_STARTED;
    ef_read_status(attached, status);
    return EF_OK;
}

void edgefed_poll_now(void) {
    if (attached) attached->platform->poll_now();
}
