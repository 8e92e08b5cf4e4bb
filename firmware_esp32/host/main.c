/* A device without a board: CSV on stdin, JSON on stdout, and each change of status on stderr.
 *
 * Usage: host_device FLASH_FILE. It exits when stdin ends. The setting `mqtt_socket` is the file
 * descriptor of its MQTT client, and SIGUSR1 brings the next poll forward.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/console.h"
#include "core/updater.h"
#include "host/host.h"

#define LINE_BYTES (1 << 20)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, polling = PTHREAD_MUTEX_INITIALIZER;
static ef_device device;
static ef_updater updater;
static sigset_t notices;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static uint32_t random_number(void) { return (uint32_t)random(); }

static void poll_now(void) { kill(getpid(), SIGUSR1); }

static uint32_t clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000000u + (uint32_t)(now.tv_nsec / 1000);
}

static uint32_t poll_and_report(void) {
    pthread_mutex_lock(&polling);
    lock();
    const ef_device before = device;
    unlock();
    const uint32_t delay_ms = ef_updater_poll(&updater);
    if (before.slot != device.slot || strcmp(before.last_poll, device.last_poll) != 0 ||
        strcmp(before.last_refusal, device.last_refusal) != 0) {
        ef_console_print_status(&(ef_console){.device = &device, .out = stderr});
    }
    pthread_mutex_unlock(&polling);
    return delay_ms;
}

/* Piped rows end long before the next poll, and the server would never hear of their answers. */
static void report_counts(void) {
    lock();
    const bool due = device.counts.answers && strncmp(device.last_poll, "ok", 2) == 0;
    unlock();
    if (!due) return;
    pthread_mutex_lock(&polling);
    ef_updater_poll(&updater);
}

static void *keep_polling(void *first_delay_ms) {
    for (uint32_t delay_ms = *(uint32_t *)first_delay_ms;; delay_ms = poll_and_report()) {
        const struct timespec delay = {(time_t)(delay_ms / 1000),
                                       (long)(delay_ms % 1000) * 1000000};
        sigtimedwait(&notices, NULL, &delay);
    }
    return NULL;
}

static void feed(ef_console *console, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ef_console_feed(console, bytes + i, 1);
        if (!console->length) host_send_decisions();
    }
}

int main(int count, char **arguments) {
    static _Alignas(16) uint8_t arena[EF_ARENA_BYTES];
    static char line[LINE_BYTES], header_text[LINE_BYTES];
    static ef_settings settings;
    static ef_platform platform = {.lock = lock,
                                   .unlock = unlock,
                                   .random = random_number,
                                   .clock_us = clock_us,
                                   .poll_now = poll_now,
                                   .arena = arena,
                                   .arena_bytes = sizeof arena};
    sigemptyset(&notices);
    sigaddset(&notices, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &notices, NULL);
    signal(SIGPIPE, SIG_IGN);
    srandom(clock_us());

    const char *wrong = count == 2 ? ef_settings_load(&settings, host_get_setting) : "FLASH_FILE";
    if (wrong) {
        fprintf(stderr, "error: %s is missing or wrong; start this with `edgefed esp32 host`\n",
                wrong);
        return 2;
    }
    platform.http = host_http;
    if (!host_open_flash(&platform.flash, arguments[1])) {
        perror("error: cannot open the flash file, or another device is using it");
        return 1;
    }
    device = (ef_device){.platform = &platform, .settings = &settings, .engine = &ef_int8_engine};
    ef_device_boot(&device);
    ef_updater_start(&updater, &device);
    char socket[12];
    if (host_get_setting("mqtt_socket", socket, sizeof socket) &&
        !host_start_mqtt(&device, atoi(socket)))
        return 1;

    /* Rows that are piped in should meet the newest model, so the first poll comes before them. */
    static uint32_t delay_ms;
    delay_ms = poll_and_report();
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_polling, &delay_ms) != 0) return 1;

    ef_console console = {.device = &device,
                          .out = stdout,
                          .line = line,
                          .header_text = header_text,
                          .capacity = LINE_BYTES};
    char bytes[4096];
    for (ssize_t got; !ferror(stdout) && (got = read(STDIN_FILENO, bytes, sizeof bytes)) > 0;) {
        feed(&console, bytes, (size_t)got);
    }
    feed(&console, "\n", 1);
    report_counts();
    return 0;
}
