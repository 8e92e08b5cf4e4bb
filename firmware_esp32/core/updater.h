/* Polling the server, and downloading a newer bundle into the spare slot. */
#pragma once

#include "core/device.h"

typedef struct {
    ef_device *device;
    uint32_t received_bytes; /* Of an unfinished download. */
    uint32_t failures;       /* Polls in a row that got nowhere. */

    /* The last bundle that was not taken. It may have been damaged on its way, so it is fetched
     * again, but ever more rarely, because each try wears the flash. */
    char declined_etag[EF_ETAG_BYTES];
    uint32_t declined_version, declined_times, polls_until_retry;

    char counts[EF_COUNTS_TEXT_BYTES], last_suspect[65];
    const char *baseline;
    uint8_t chunk[1024];
} ef_updater;

void ef_updater_start(ef_updater *updater, ef_device *device);

/* Poll once, and switch to a newer bundle if there is one. Gives the time until the next poll. */
uint32_t ef_updater_poll(ef_updater *updater);
