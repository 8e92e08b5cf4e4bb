#include "core/updater.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/slot.h"

#define SOON_MS 2000u
#define MAX_BACK_OFF_POLLS 8u
#define MAX_RETRY_DOUBLINGS 8u

typedef enum {
    NOTHING_NEW,
    CHANGED, /* The server should soon hear of the new version or the refusal. */
    CUT,     /* Some of the bundle came. */
    FAILED,
} outcome;

static uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

static uint32_t whole_number(const char *text) {
    const unsigned long long value = strtoull(text, NULL, 10);
    return value > UINT32_MAX ? UINT32_MAX : (uint32_t)value;
}

void ef_response_note(ef_response *response, const char *name, const char *value) {
    if (strcasecmp(name, "ETag") == 0 && strlen(value) < sizeof response->etag) {
        strcpy(response->etag, value);
    } else if (strcasecmp(name, "Content-Length") == 0) {
        response->length_bytes = whole_number(value);
    } else if (strcasecmp(name, "Content-Range") == 0 && strncmp(value, "bytes ", 6) == 0) {
        response->range_start = whole_number(value + 6);
    }
}

void ef_updater_start(ef_updater *updater, ef_device *device) {
    memset(updater, 0, sizeof *updater);
    updater->device = device;
    updater->received_bytes =
        ef_slot_received_bytes(&device->platform->flash, ef_device_spare_slot(device));
}

/* For a text that travels in a header. */
static void make_printable(char *text) {
    for (; *text; text++) {
        if (*text < ' ' || *text > '~') *text = '?';
    }
}

static void read_counts(ef_updater *updater) {
    const ef_device *device = updater->device;
    updater->counts[0] = updater->last_suspect[0] = '\0';
    updater->baseline = "";
    if (device->slot == EF_NO_SLOT) return;
    device->platform->lock();
    updater->baseline = ef_device_baseline(device);
    ef_counts_write(&device->counts, updater->counts);
    const char *suspect = device->counts.last_suspect;
    device->platform->unlock();
    if (suspect) snprintf(updater->last_suspect, sizeof updater->last_suspect, "%s", suspect);
    make_printable(updater->last_suspect);
}

static void request(ef_updater *updater, const char *file, ef_response *response) {
    const ef_device *device = updater->device;
    const ef_settings *settings = device->settings;
    const ef_flash *flash = &device->platform->flash;
    const char *known = device->slot == EF_NO_SLOT ? "" : ef_slot_etag(flash, device->slot);
    const char *partial = ef_slot_etag(flash, ef_device_spare_slot(device));
    if (!*partial || updater->received_bytes < EF_BUNDLE_HEADER_BYTES) updater->received_bytes = 0;

    char url[sizeof settings->server + sizeof settings->model + 32];
    char bearer[sizeof settings->token + 8], version[12], range[20], free_heap[12] = "";
    snprintf(url, sizeof url, "%s/v1/models/%s/latest/%s", settings->server, settings->model, file);
    snprintf(bearer, sizeof bearer, "Bearer %s", settings->token);
    snprintf(version, sizeof version, "%" PRIu32, ef_device_version(device));
    snprintf(range, sizeof range, "bytes=%" PRIu32 "-", updater->received_bytes);
    if (device->platform->free_heap_bytes) {
        snprintf(free_heap, sizeof free_heap, "%" PRIu32, device->platform->free_heap_bytes());
    }
    read_counts(updater);
    const ef_header headers[] = {
        {"Authorization", *settings->token ? bearer : ""},
        {"If-None-Match", updater->polls_until_retry ? updater->declined_etag : known},
        {"Range", updater->received_bytes ? range : ""},
        {"If-Range", updater->received_bytes ? partial : ""},
        {"X-Edgefed-Device", settings->device},
        {"X-Edgefed-Firmware", EF_FIRMWARE_VERSION},
        {"X-Edgefed-Model-Version", device->slot == EF_NO_SLOT ? "" : version},
        {"X-Edgefed-Refusal", device->last_refusal},
        {"X-Edgefed-Counts", updater->counts},
        {"X-Edgefed-Suspect", updater->last_suspect},
        {"X-Edgefed-Baseline", updater->baseline},
        {"X-Edgefed-Free-Heap", free_heap},
        {"X-Edgefed-Reset", device->platform->reset_reason ? device->platform->reset_reason : ""},
    };
    *response = (ef_response){0};
    if (!device->platform->http.get(url, headers, sizeof headers / sizeof *headers, response)) {
        response->status = 0;
    }
}

static uint32_t read_chunk(ef_updater *updater, uint32_t wanted_bytes) {
    uint32_t count = 0, more = 1;
    while (count < wanted_bytes && more) {
        more = updater->device->platform->http.read(updater->chunk + count, wanted_bytes - count);
        count += more;
    }
    return count;
}

static void note_refusal(ef_device *device, uint32_t version, ef_status status) {
    char *text = device->last_refusal;
    const bool named = status == EF_MISSING_FEATURE;
    device->platform->lock();
    const int start = version ? sprintf(text, "version %" PRIu32 ": ", version) : 0;
    snprintf(text + start, sizeof device->last_refusal - (size_t)start, "%s%s%.48s",
             ef_status_text(status), named ? ": " : "", named ? device->missing_feature : "");
    make_printable(text);
    device->platform->unlock();
}

static bool declined_before(const ef_updater *updater, const char *etag, uint32_t version) {
    return updater->declined_times && updater->declined_version == version &&
           strcmp(updater->declined_etag, etag) == 0;
}

static outcome decline(ef_updater *updater, const char *etag, uint32_t version, ef_status status) {
    const bool again = declined_before(updater, etag, version);
    const bool waits_longer = again && status != EF_LEARNING;
    const uint32_t doublings =
        waits_longer ? smaller(updater->declined_times, MAX_RETRY_DOUBLINGS) : 0;
    updater->declined_times = doublings + 1;
    updater->declined_version = version;
    updater->polls_until_retry = 1u << doublings;
    updater->received_bytes = 0;
    strcpy(updater->declined_etag, etag);
    /* The live version under another ETag is no news. */
    if (status == EF_NOT_NEWER && version == ef_device_version(updater->device)) return NOTHING_NEW;
    note_refusal(updater->device, version, status);
    return again ? NOTHING_NEW : CHANGED;
}

static void forget_declined(ef_updater *updater) {
    updater->declined_times = updater->polls_until_retry = 0;
    updater->device->platform->lock();
    updater->device->last_refusal[0] = '\0';
    updater->device->platform->unlock();
}

static outcome receive_rest(ef_updater *updater, const char *etag, const ef_bundle_header *header) {
    ef_device *device = updater->device;
    const ef_flash *flash = &device->platform->flash;
    const int slot = ef_device_spare_slot(device);
    const uint32_t before = updater->received_bytes, step = sizeof updater->chunk;
    ef_status status = EF_OK;
    while (updater->received_bytes < header->total_bytes) {
        const uint32_t at = updater->received_bytes;
        const uint32_t wanted = smaller(step - at % step, header->total_bytes - at);
        const uint32_t count = read_chunk(updater, wanted);
        if (count && !ef_slot_append(flash, slot, at, updater->chunk, count)) {
            status = EF_FLASH_FAILED;
            break;
        }
        updater->received_bytes += count;
        /* Without an ETag the next try starts again, so it must back off. */
        if (count < wanted) return updater->received_bytes > before && *etag ? CUT : FAILED;
    }
    if (status == EF_OK) status = ef_device_switch(device);
    if (status != EF_OK) {
        const outcome result = decline(updater, etag, header->version, status);
        ef_slot_forget(flash, slot);
        return result;
    }
    updater->received_bytes = 0;
    forget_declined(updater);
    return CHANGED;
}

static outcome receive_whole(ef_updater *updater, const ef_response *response) {
    const ef_flash *flash = &updater->device->platform->flash;
    const int slot = ef_device_spare_slot(updater->device);
    const uint32_t count = read_chunk(updater, EF_BUNDLE_HEADER_BYTES);
    if (count < EF_BUNDLE_HEADER_BYTES) {
        if (!count || count != response->length_bytes) return FAILED;
        return decline(updater, response->etag, 0, EF_NOT_A_BUNDLE);
    }
    ef_bundle_header header = {0};
    ef_status status = ef_bundle_read_header(&header, updater->chunk);
    if (updater->polls_until_retry && declined_before(updater, response->etag, header.version)) {
        return NOTHING_NEW;
    }
    if (status == EF_OK) status = ef_device_wants(updater->device, &header);
    if (status == EF_OK && response->length_bytes && response->length_bytes != header.total_bytes) {
        status = EF_TRUNCATED;
    }
    if (status == EF_OK && !(ef_slot_begin(flash, slot, response->etag) &&
                             ef_slot_append(flash, slot, 0, updater->chunk, count))) {
        status = EF_FLASH_FAILED;
    }
    if (status != EF_OK) return decline(updater, response->etag, header.version, status);
    updater->received_bytes = count;
    return receive_rest(updater, response->etag, &header);
}

static outcome receive_range(ef_updater *updater, const ef_response *response) {
    const ef_flash *flash = &updater->device->platform->flash;
    const int slot = ef_device_spare_slot(updater->device);
    ef_bundle_header header;
    if (!updater->received_bytes || response->range_start != updater->received_bytes ||
        strcmp(response->etag, ef_slot_etag(flash, slot)) != 0 ||
        ef_bundle_read_header(&header, ef_slot_bundle(flash, slot)) != EF_OK ||
        ef_device_wants(updater->device, &header) != EF_OK) {
        updater->received_bytes = 0;
        return FAILED;
    }
    return receive_rest(updater, response->etag, &header);
}

static outcome handle(ef_updater *updater, const ef_response *response) {
    switch (response->status) {
    case 200: return receive_whole(updater, response);
    case 206: return receive_range(updater, response);
    case 304:
    case 404: return NOTHING_NEW;
    case 416: updater->received_bytes = 0; return FAILED;
    default: return FAILED;
    }
}

static const char *describe(outcome result, const ef_response *response) {
    const int status = response->status;
    if (!status) return response->untrusted ? "certificate not trusted" : "no answer";
    if (status == 401) return "wrong read token";
    if (status == 404) return "no bundle published";
    if (result == FAILED || result == CUT) return status / 100 == 2 ? "download cut" : "failed";
    return "ok";
}

static uint32_t next_delay_ms(ef_updater *updater, outcome result) {
    const uint32_t poll_ms = updater->device->settings->poll_ms;
    uint32_t delay_ms = result == NOTHING_NEW ? poll_ms : smaller(poll_ms, SOON_MS);
    updater->failures = result == FAILED ? updater->failures + 1 : 0;
    for (uint32_t i = 1; i < smaller(updater->failures, 32); i++) {
        delay_ms = smaller(2 * delay_ms, MAX_BACK_OFF_POLLS * poll_ms);
    }
    /* A quarter either way, so that devices which regain power together drift apart. */
    return delay_ms - delay_ms / 4 + updater->device->platform->random() % (delay_ms / 2 + 1);
}

uint32_t ef_updater_poll(ef_updater *updater) {
    ef_device *device = updater->device;
    ef_response response;
    request(updater, "bundle2", &response);
    if (response.status == 404) { /* A server of release 0.1.0 has only the first format's path. */
        device->platform->http.close();
        request(updater, "bundle", &response);
    }
    const bool waiting = updater->polls_until_retry > 0;
    const outcome result = handle(updater, &response);
    device->platform->http.close();
    if (waiting && result == NOTHING_NEW && updater->polls_until_retry)
        updater->polls_until_retry--;

    device->platform->lock();
    snprintf(device->last_poll, sizeof device->last_poll, response.status ? "%s (%d)" : "%s",
             describe(result, &response), response.status);
    device->platform->unlock();
    return next_delay_ms(updater, result);
}
