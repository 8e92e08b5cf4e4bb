#include "accelerometer.h"

#include <math.h>

#include "driver/i2c_master.h"

#define SDA_PIN 4
#define SCL_PIN 5
#define ADDRESS 0x68
#define TIMEOUT_MS 10

enum { ACCELERATION_RANGE = 0x1c, ACCELERATION = 0x3b, POWER = 0x6b }; /* Registers. */
enum { RANGE_4_G = 0x08, LEVELS_PER_G = 8192, AWAKE = 0 };

static i2c_master_dev_handle_t sensor;

void accelerometer_start(void) {
    const i2c_master_bus_config_t wires = {
        .i2c_port = -1,
        .sda_io_num = SDA_PIN,
        .scl_io_num = SCL_PIN,
        .clk_source = I2C_CLK_SRC_DEFAULT,
        .glitch_ignore_cnt = 7,
        .flags.enable_internal_pullup = true,
    };
    const i2c_device_config_t chip = {.device_address = ADDRESS, .scl_speed_hz = 100000};
    i2c_master_bus_handle_t bus;
    ESP_ERROR_CHECK(i2c_new_master_bus(&wires, &bus));
    ESP_ERROR_CHECK(i2c_master_bus_add_device(bus, &chip, &sensor));
}

static bool write_register(uint8_t address, uint8_t value) {
    return i2c_master_transmit(sensor, (uint8_t[]){address, value}, 2, TIMEOUT_MS) == ESP_OK;
}

void accelerometer_read(float axes[3]) {
    static bool awake; /* One that was unplugged comes back asleep, and needs a sample's time. */
    uint8_t bytes[6] = {0};
    const bool read = awake && i2c_master_transmit_receive(sensor, (uint8_t[]){ACCELERATION}, 1,
                                                           bytes, 6, TIMEOUT_MS) == ESP_OK;
    awake = read || (write_register(POWER, AWAKE) && write_register(ACCELERATION_RANGE, RANGE_4_G));
    for (int i = 0; i < 3; i++) {
        const int16_t level = (int16_t)(bytes[2 * i] << 8 | bytes[2 * i + 1]);
        axes[i] = read ? level * 9.80665f / LEVELS_PER_G : NAN;
    }
}
