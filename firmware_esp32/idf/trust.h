/* An application may leave ESP-IDF's public authorities out. TLS then needs the setting `ca`. */
#pragma once

#include "sdkconfig.h"

#if CONFIG_MBEDTLS_CERTIFICATE_BUNDLE
#include "esp_crt_bundle.h"
#define BOARD_PUBLIC_AUTHORITIES esp_crt_bundle_attach
#else
#define BOARD_PUBLIC_AUTHORITIES NULL
#endif
