#include <stdio.h>

#include "esp_mac.h"
#include "esp_partition.h"
#include "main/board.h"
#include "nvs_flash.h"

#define SETTINGS_PARTITION "settings"
#define SETTINGS_NAMESPACE "edgefed"

static const esp_partition_t *slots[2];
static nvs_handle_t store;

static bool get_setting(const char *name, char *value, size_t capacity) {
    return nvs_get_str(store, name, value, &capacity) == ESP_OK;
}

const char *board_load_settings(ef_settings *settings) {
    if (nvs_flash_init_partition(SETTINGS_PARTITION) != ESP_OK ||
        nvs_open_from_partition(SETTINGS_PARTITION, SETTINGS_NAMESPACE, NVS_READONLY, &store)) {
        return "format";
    }
    const char *wrong = ef_settings_load(settings, get_setting);
    nvs_close(store);
    uint8_t mac[6];
    ESP_ERROR_CHECK(esp_read_mac(mac, ESP_MAC_WIFI_STA));
    snprintf(settings->device, sizeof settings->device, "esp32-%02x%02x%02x%02x%02x%02x", mac[0],
             mac[1], mac[2], mac[3], mac[4], mac[5]);
    return wrong;
}

/* ESP-IDF drops what the cache holds of mapped flash after each of these. */
static bool erase_sector(int slot, uint32_t offset) {
    return esp_partition_erase_range(slots[slot], offset, EF_SECTOR_BYTES) == ESP_OK;
}

static bool write_bytes(int slot, uint32_t offset, const void *bytes, uint32_t count) {
    return esp_partition_write(slots[slot], offset, bytes, count) == ESP_OK;
}

void board_open_flash(ef_flash *flash) {
    static const char *const labels[] = {"model_0", "model_1"};
    for (int slot = 0; slot < 2; slot++) {
        slots[slot] = esp_partition_find_first(ESP_PARTITION_TYPE_ANY, ESP_PARTITION_SUBTYPE_ANY,
                                               labels[slot]);
        ESP_ERROR_CHECK(slots[slot] ? ESP_OK : ESP_ERR_NOT_FOUND);
        const void *mapped;
        esp_partition_mmap_handle_t kept_for_ever;
        ESP_ERROR_CHECK(esp_partition_mmap(slots[slot], 0, EF_SLOT_BYTES, ESP_PARTITION_MMAP_DATA,
                                           &mapped, &kept_for_ever));
        flash->mapped[slot] = mapped;
    }
    flash->erase_sector = erase_sector;
    flash->write = write_bytes;
}
