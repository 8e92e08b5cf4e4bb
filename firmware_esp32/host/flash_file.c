#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/host.h"

#define FILE_BYTES (2 * EF_SLOT_BYTES + EF_BASELINE_AREA_BYTES)

static uint8_t *areas[3];

static bool erase_sector(int area, uint32_t offset) {
    memset(areas[area] + offset, 0xff, EF_SECTOR_BYTES);
    return true;
}

static bool write_bytes(int area, uint32_t offset, const void *bytes, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) areas[area][offset + i] &= ((const uint8_t *)bytes)[i];
    return true;
}

bool host_open_flash(ef_flash *flash, const char *path) {
    const int file = open(path, O_RDWR | O_CREAT, 0666);
    if (file < 0 || flock(file, LOCK_EX | LOCK_NB) != 0) return false;
    /* Written out, and not sparse, so that a full disk shows here and not as a bus error later. */
    uint8_t erased[EF_SECTOR_BYTES];
    memset(erased, 0xff, sizeof erased);
    while (lseek(file, 0, SEEK_END) < (off_t)FILE_BYTES) {
        if (write(file, erased, sizeof erased) < 0) return false;
    }
    areas[0] = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (areas[0] == MAP_FAILED) return false;
    areas[1] = areas[0] + EF_SLOT_BYTES;
    areas[EF_BASELINE_AREA] = areas[1] + EF_SLOT_BYTES;
    *flash = (ef_flash){{areas[0], areas[1], areas[2]}, erase_sector, write_bytes, EF_SLOT_BYTES};
    return true;
}
