#include "esp_flash_encrypt.h"
#include "esp_partition.h"
#include "idf/board.h"
#include "nvs_flash.h"

#define SETTINGS_PARTITION "settings"
#define SETTINGS_NAMESPACE "edgefed"

static const esp_partition_t *areas[3];

bool board_get_stored_setting(const char *name, char *value, size_t capacity) {
    nvs_handle_t store;
    if (nvs_flash_init_partition(SETTINGS_PARTITION) != ESP_OK ||
        nvs_open_from_partition(SETTINGS_PARTITION, SETTINGS_NAMESPACE, NVS_READONLY, &store)) {
        return false;
    }
    const bool found = nvs_get_str(store, name, value, &capacity) == ESP_OK;
    nvs_close(store);
    return found;
}

/* ESP-IDF drops what the cache holds of mapped flash after each of these. */
static bool erase_sector(int area, uint32_t offset) {
    return esp_partition_erase_range(areas[area], offset, EF_SECTOR_BYTES) == ESP_OK;
}

static bool write_bytes(int area, uint32_t offset, const void *bytes, uint32_t count) {
    return esp_partition_write(areas[area], offset, bytes, count) == ESP_OK;
}

const char *board_open_flash(ef_flash *flash) {
    static const char *const labels[] = {"model_0", "model_1", "baseline"};
    *flash =
        (ef_flash){.erase_sector = erase_sector, .write = write_bytes, .slot_bytes = EF_SLOT_BYTES};
    for (int area = 0; area <= EF_BASELINE_AREA; area++) {
        areas[area] = esp_partition_find_first(ESP_PARTITION_TYPE_ANY, ESP_PARTITION_SUBTYPE_ANY,
                                               labels[area]);
    }
    for (int slot = 0; slot < 2; slot++) {
        if (!areas[slot] || areas[slot]->size < 2 * EF_SECTOR_BYTES) {
            return "the partition table needs model_0 and model_1, of at least 8 KB each";
        }
        const uint32_t bytes = areas[slot]->size / EF_SECTOR_BYTES * EF_SECTOR_BYTES;
        if (bytes < flash->slot_bytes) flash->slot_bytes = bytes;
    }
    /* Only an anomaly model needs it, and such a one is refused without it. */
    if (areas[EF_BASELINE_AREA] && areas[EF_BASELINE_AREA]->size < EF_BASELINE_AREA_BYTES) {
        return "the partition baseline needs 48 KB";
    }
    /* Mapped flash is decrypted as it is read, and the slots are written in the clear. */
    if (esp_flash_encryption_enabled()) return "flash encryption is on, which is not supported";
    for (int area = 0; area <= EF_BASELINE_AREA && areas[area]; area++) {
        const uint32_t bytes =
            area == EF_BASELINE_AREA ? EF_BASELINE_AREA_BYTES : flash->slot_bytes;
        const void *mapped;
        esp_partition_mmap_handle_t kept_for_ever;
        if (esp_partition_mmap(areas[area], 0, bytes, ESP_PARTITION_MMAP_DATA, &mapped,
                               &kept_for_ever) != ESP_OK) {
            return "the model partitions cannot be mapped into memory";
        }
        flash->mapped[area] = mapped;
    }
    return NULL;
}
