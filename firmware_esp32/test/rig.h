/* A platform in memory: flash that can lose power at any operation, and a server of one bundle. */
#pragma once

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/updater.h"

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)

/* How much of the interrupted operation reaches the flash. */
typedef enum { RIG_NONE, RIG_FIRST_HALF, RIG_RANDOM_BITS, RIG_ALL, RIG_TEARS } rig_tear;

typedef struct {
    _Alignas(16) uint8_t flash[2 * EF_SLOT_BYTES + EF_BASELINE_AREA_BYTES];
    uint32_t operations, cut_at; /* Power goes during operation number `cut_at`, unless it is 0. */
    rig_tear tear;
    bool survives; /* The operation fails, and the power stays. */
    jmp_buf power_off;

    uint8_t served[EF_SLOT_BYTES];
    uint32_t served_bytes, sent_bytes; /* Nothing served is no network. */

    bool prints_headers;

    uint32_t slot_bytes, arena_bytes; /* Less than the usual, unless they are 0. */
    bool no_baseline_area;
    ef_sensor sensor;
    ef_platform platform;
    ef_device device;
    ef_updater updater;
} rig_state;

extern rig_state rig;

/* Settings come from the environment, as the host device's do. */
void rig_start(void);
void rig_boot(void);
void rig_serve(const char *bundle_path);
bool rig_locked(void);
uint32_t rig_version(void);
