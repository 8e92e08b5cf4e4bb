/* Output goes through stdout to both of a chip's ports, so input is taken from both. */
#include "driver/uart.h"
#include "esp_intr_alloc.h"
#include "freertos/FreeRTOS.h"
#include "main/board.h"
#include "sdkconfig.h"
#if CONFIG_SOC_USB_SERIAL_JTAG_SUPPORTED
#include "driver/usb_serial_jtag.h"
#endif

#define BUFFER_BYTES 4096

void board_start_serial(void) {
    ESP_ERROR_CHECK(uart_driver_install(CONFIG_ESP_CONSOLE_UART_NUM, BUFFER_BYTES, 0, 0, NULL,
                                        ESP_INTR_FLAG_IRAM));
#if CONFIG_SOC_USB_SERIAL_JTAG_SUPPORTED
    usb_serial_jtag_driver_config_t config = {.tx_buffer_size = 256,
                                              .rx_buffer_size = BUFFER_BYTES};
    ESP_ERROR_CHECK(usb_serial_jtag_driver_install(&config));
#endif
}

size_t board_read_serial(char *bytes, size_t capacity) {
    int got = 0;
#if CONFIG_SOC_USB_SERIAL_JTAG_SUPPORTED
    got = usb_serial_jtag_read_bytes(bytes, capacity, 0);
#endif
    if (got <= 0) got = uart_read_bytes(CONFIG_ESP_CONSOLE_UART_NUM, bytes, capacity, 1);
    return got > 0 ? (size_t)got : 0;
}
