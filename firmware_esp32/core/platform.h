/* All that the core needs from a board, a host or a test. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EF_SECTOR_BYTES 4096u
#define EF_ETAG_BYTES 80

/* What the largest bundle needs. An application may give less, and then refuses such a bundle. */
#define EF_SLOT_BYTES (512u * 1024)
#define EF_ARENA_BYTES (104u * 1024) /* A classic ESP32's largest free block is about 110 KB. */

/* After the two slots for bundles, there may be an area for an anomaly model's baseline. */
#define EF_BASELINE_AREA 2
#define EF_BASELINE_AREA_BYTES (48u * 1024)

/* NOR flash: erasing sets a sector to 0xff, and writing can only clear bits. */
typedef struct {
    const uint8_t *mapped[3]; /* 16-byte aligned. The last may be NULL. */
    bool (*erase_sector)(int area, uint32_t offset);
    bool (*write)(int area, uint32_t offset, const void *bytes, uint32_t count);
    uint32_t slot_bytes; /* Whole sectors: at least two, and at most EF_SLOT_BYTES. */
} ef_flash;

/* A header with an empty value is not sent. */
typedef struct {
    const char *name, *value;
} ef_header;

/* What is absent is 0 or empty. */
typedef struct {
    int status;
    char etag[EF_ETAG_BYTES];
    uint32_t length_bytes, range_start;
    bool untrusted; /* There is no response, because the server's certificate was refused. */
} ef_response;

/* `get` passes each of the response's headers to this. */
void ef_response_note(ef_response *response, const char *name, const char *value);

/* One request at a time. `close` follows every `get`, and each call gives up after some seconds. */
typedef struct {
    bool (*get)(const char *url, const ef_header *headers, size_t count, ef_response *response);
    /* The number of body bytes read, or 0 if no more are coming. */
    uint32_t (*read)(uint8_t *bytes, uint32_t count);
    void (*close)(void);
} ef_http;

typedef struct {
    ef_flash flash;
    ef_http http;
    /* One mutex: the updater has a task of its own, so that a download never holds up inference. */
    void (*lock)(void);
    void (*unlock)(void);
    uint32_t (*random)(void);
    uint32_t (*clock_us)(void);
    void (*poll_now)(void); /* End the updater's wait. */
    uint8_t *arena;         /* 16-byte aligned. */
    uint32_t arena_bytes;

    /* These are NULL where they mean nothing. */
    uint32_t (*free_heap_bytes)(void);
    void (*describe_network)(char *text, size_t capacity);
    const char *reset_reason;
} ef_platform;
