/* Output goes through stdout to both of a chip's ports, so input is taken from both. */
#include "port.h"

#include <string.h>
#include <unistd.h>

#include "core/json.h"
#include "driver/uart.h"
#include "esp_intr_alloc.h"
#include "esp_log.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "sdkconfig.h"
#if CONFIG_SOC_USB_SERIAL_JTAG_SUPPORTED
#include "hal/usb_serial_jtag_ll.h"
#endif

#define UART CONFIG_ESP_CONSOLE_UART_NUM
#define UART_SPARE_BYTES 1024
#define TURN_US 50000
#define USB_PAUSE_US 2000

static size_t uart_full_bytes;
static char last_log[96];
static portMUX_TYPE log_lock = portMUX_INITIALIZER_UNLOCKED;

static int keep_log(const char *format, va_list arguments) {
    char line[sizeof last_log];
    const int length = vsnprintf(line, sizeof line, format, arguments);
    size_t end = 0;
    while (line[end] >= ' ' && line[end] <= '~') end++;
    line[end] = '\0';
    portENTER_CRITICAL(&log_lock);
    if (end) strcpy(last_log, line);
    portEXIT_CRITICAL(&log_lock);
    return length;
}

void port_divert_log(void) { esp_log_set_vprintf(keep_log); }

void port_add_log_to_status(FILE *out) {
    char line[sizeof last_log];
    portENTER_CRITICAL(&log_lock);
    strcpy(line, last_log);
    portEXIT_CRITICAL(&log_lock);
    ef_json_field(out, ",", "log", line);
}

void port_start(size_t longest_line_bytes) {
    uart_full_bytes = longest_line_bytes + UART_SPARE_BYTES / 2;
    ESP_ERROR_CHECK(uart_driver_install(UART, (int)longest_line_bytes + UART_SPARE_BYTES, 0, 0,
                                        NULL, ESP_INTR_FLAG_IRAM));
}

/* A UART cannot hold its sender back. Once its buffer is full, nothing tells where the gap is. */
static void read_uart(ef_console *console) {
    char bytes[256];
    for (const int64_t end_us = esp_timer_get_time() + TURN_US; esp_timer_get_time() < end_us;) {
        size_t waiting_bytes = 0;
        const int got = uart_read_bytes(UART, bytes, sizeof bytes, 0);
        if (got <= 0) return;
        uart_get_buffered_data_len(UART, &waiting_bytes);
        if (waiting_bytes + (size_t)got > uart_full_bytes) {
            uart_flush_input(UART);
            ef_console_note_loss(console);
            return;
        }
        ef_console_feed(console, bytes, (size_t)got);
    }
}

/* ESP-IDF's driver drops what its buffer has no room for. Without the driver, a packet stays in the
 * chip's FIFO until it is read, and USB makes the sender wait. The next packet soon follows. */
static void read_usb([[maybe_unused]] ef_console *console) {
#if CONFIG_SOC_USB_SERIAL_JTAG_SUPPORTED
    const int64_t end_us = esp_timer_get_time() + TURN_US;
    int64_t quiet_us = 0, now_us;
    do {
        uint8_t packet[64];
        const size_t got = (size_t)usb_serial_jtag_ll_read_rxfifo(packet, sizeof packet);
        ef_console_feed(console, (const char *)packet, got);
        now_us = esp_timer_get_time();
        if (got) quiet_us = now_us + USB_PAUSE_US;
    } while (now_us < quiet_us && now_us < end_us);
#endif
}

void port_read(ef_console *console) {
    read_usb(console);
    read_uart(console);
}

/* A host holds back a line that fills its last USB packet exactly, until an empty one follows.
 * ESP-IDF sends that only here. */
void port_end_line(void) { fsync(fileno(stdout)); }
