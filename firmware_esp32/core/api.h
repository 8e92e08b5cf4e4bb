/* The part of edgefed.h that is the same on every platform: all but `edgefed_start`. */
#pragma once

#include "core/device.h"
#include "include/edgefed.h"

/* The device that the functions of edgefed.h act on, once it has booted. */
void ef_api_attach(ef_device *device);
/* NULL before that. It is for those who add a console. */
ef_device *ef_api_device(void);

void ef_read_status(const ef_device *device, edgefed_status *status);
