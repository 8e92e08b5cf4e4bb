#include "test/rig.h"

#include <string.h>

#include "core/bytes.h"
#include "core/json.h"
#include "host/host.h"

rig_state rig;

static ef_settings settings;
static uint32_t position;
static bool locked;

static uint8_t *start_of(int area) { return rig.flash + (uint32_t)area * EF_SLOT_BYTES; }

/* Move flash towards `target`, all the way unless this operation is the one that is cut. */
static bool change(int area, uint32_t offset, const uint8_t *target, uint32_t count) {
    const uint32_t size =
        area == EF_BASELINE_AREA ? EF_BASELINE_AREA_BYTES : rig.platform.flash.slot_bytes;
    CHECK(area != rig.device.slot && offset + count <= size);
    const bool cut = ++rig.operations == rig.cut_at;
    const rig_tear tear = cut ? rig.tear : RIG_ALL;
    uint8_t *bytes = start_of(area) + offset;
    for (uint32_t i = 0; i < count; i++) {
        const bool whole = tear == RIG_ALL || (tear == RIG_FIRST_HALF && i < count / 2);
        const uint8_t done = whole ? 0xff : tear == RIG_RANDOM_BITS ? (uint8_t)rand() : 0;
        bytes[i] = (uint8_t)((target[i] & done) | (bytes[i] & ~done));
    }
    if (cut && !rig.survives) longjmp(rig.power_off, 1);
    return !cut;
}

static bool erase_sector(int area, uint32_t offset) {
    uint8_t erased[EF_SECTOR_BYTES];
    memset(erased, 0xff, sizeof erased);
    CHECK(offset % EF_SECTOR_BYTES == 0);
    return change(area, offset, erased, sizeof erased);
}

static bool write_bytes(int area, uint32_t offset, const void *bytes, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        CHECK((((const uint8_t *)bytes)[i] & ~start_of(area)[offset + i]) == 0);
    }
    return change(area, offset, bytes, count);
}

static const char *header(const ef_header *headers, size_t count, const char *name) {
    while (count-- && strcmp(headers->name, name) != 0) headers++;
    return headers->value;
}

static bool get(const char *url, const ef_header *headers, size_t count, ef_response *response) {
    CHECK(!locked && strstr(url, "/latest/bundle2"));
    for (size_t i = 0; rig.prints_headers && i < count; i++) {
        ef_json_field(stdout, i ? "," : "{", headers[i].name, headers[i].value);
        if (i + 1 == count) puts("}");
    }
    if (!rig.served_bytes) return false;
    sprintf(response->etag, "\"%x\"", (unsigned)ef_u32(rig.served + rig.served_bytes - 4));
    position = 0;
    response->status = 200;
    if (strcmp(header(headers, count, "If-None-Match"), response->etag) == 0) {
        response->status = 304;
    } else if (strcmp(header(headers, count, "If-Range"), response->etag) == 0) {
        position = (uint32_t)atoi(header(headers, count, "Range") + strlen("bytes="));
        response->status = position < rig.served_bytes ? 206 : 416;
    }
    response->range_start = position;
    response->length_bytes = rig.served_bytes - position;
    return true;
}

static uint32_t read_body(uint8_t *bytes, uint32_t count) {
    CHECK(!locked);
    if (count > rig.served_bytes - position) count = rig.served_bytes - position;
    memcpy(bytes, rig.served + position, count);
    position += count;
    rig.sent_bytes += count;
    return count;
}

static void close_connection(void) {}
static uint32_t random_number(void) { return (uint32_t)rand(); }

static uint32_t free_heap_bytes(void) { return 123456; }

static void lock(void) {
    CHECK(!locked);
    locked = true;
}

static void unlock(void) {
    CHECK(locked);
    locked = false;
}

void rig_start(void) {
    CHECK(ef_settings_load(&settings, host_get_setting) == NULL);
    memset(rig.flash, 0xff, sizeof rig.flash);
}

void rig_boot(void) {
    static _Alignas(16) uint8_t arena[EF_ARENA_BYTES];
    rig.platform = (ef_platform){
        .flash = {{start_of(0), start_of(1), start_of(2)},
                  erase_sector,
                  write_bytes,
                  EF_SLOT_BYTES},
        .http = {get, read_body, close_connection},
        .lock = lock,
        .unlock = unlock,
        .random = random_number,
        .clock_us = random_number,
        .arena = arena,
        .arena_bytes = sizeof arena,
        .free_heap_bytes = free_heap_bytes,
        .reset_reason = "brownout",
    };
    if (rig.slot_bytes) rig.platform.flash.slot_bytes = rig.slot_bytes;
    if (rig.no_baseline_area) rig.platform.flash.mapped[EF_BASELINE_AREA] = NULL;
    if (rig.arena_bytes) rig.platform.arena_bytes = rig.arena_bytes;
    memset(arena, 0x5a, sizeof arena);
    locked = false;
    rig.operations = rig.cut_at = rig.sent_bytes = 0;
    rig.device = (ef_device){.platform = &rig.platform,
                             .settings = &settings,
                             .engine = &ef_int8_engine,
                             .sensor = rig.sensor};
    ef_device_boot(&rig.device);
    ef_updater_start(&rig.updater, &rig.device);
}

void rig_serve(const char *bundle_path) {
    FILE *file = fopen(bundle_path, "rb");
    CHECK(file);
    rig.served_bytes = (uint32_t)fread(rig.served, 1, sizeof rig.served, file);
    fclose(file);
}

bool rig_locked(void) { return locked; }

uint32_t rig_version(void) { return ef_device_version(&rig.device); }
