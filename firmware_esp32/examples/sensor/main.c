/* An application with a sensor and a network of its own, which acts on edgefed's decisions. */
#include <inttypes.h>
#include <stdio.h>

#include "accelerometer.h"
#include "edgefed.h"
#include "freertos/FreeRTOS.h"
#include "freertos/task.h"
#include "wifi.h"

#define SAMPLE_RATE_HZ 20 /* That of the training data. */
#define SAMPLES_PER_STATUS (60 * SAMPLE_RATE_HZ)
#define BASELINE_SAMPLES (30 * 60 * SAMPLE_RATE_HZ) /* For an anomaly model. */

/* Name the readings as the training data's columns are named, and give them in the same units. */
static float axes[3];
static const ef_reading readings[] = {{"x", &axes[0], 1}, {"y", &axes[1], 1}, {"z", &axes[2], 1}};
#define READING_COUNT (sizeof readings / sizeof *readings)

static void act_on(const edgefed_decision *decision) {
    if (decision->suspect_count) {
        printf("check the sensor: %s\n", decision->suspect);
        return;
    }
    switch (decision->kind) {
    case EDGEFED_PENDING: break;
    case EDGEFED_LABEL: printf("%s (%.2f)\n", decision->label, decision->confidence); break;
    case EDGEFED_VALUE: printf("%g\n", decision->value); break;
    case EDGEFED_ANOMALY:
        printf("%s (%.2f) %s\n", decision->anomaly ? "anomaly" : "normal", decision->score,
               decision->causes);
        break;
    }
}

static void print_status(void) {
    edgefed_status status;
    edgefed_get_status(&status);
    printf("%s version %" PRIu32 "; network: %s; poll: %s; refusal: %s\n", status.model,
           status.version, status.network, status.poll, status.refusal);
}

void app_main(void) {
    const edgefed_config config = {.sensor = {readings, READING_COUNT, SAMPLE_RATE_HZ}};
    const char *problem = edgefed_start(&config);
    if (problem) {
        printf("edgefed cannot start: %s\n", problem);
        return;
    }
    edgefed_status status;
    edgefed_get_status(&status);
    wifi_start(status.device);
    accelerometer_start();

    TickType_t last_sample = xTaskGetTickCount();
    for (uint32_t count = 0;; count++) {
        xTaskDelayUntil(&last_sample, pdMS_TO_TICKS(1000 / SAMPLE_RATE_HZ));
        accelerometer_read(axes);
        edgefed_decision decision;
        const ef_status result = edgefed_give(readings, READING_COUNT, &decision);
        if (result == EF_OK) act_on(&decision);
        /* This takes the machine to be sound and warm. A button would leave that to its keeper. */
        if (result == EF_NO_BASELINE) edgefed_learn(BASELINE_SAMPLES);
        if (count % SAMPLES_PER_STATUS == 0) print_status();
    }
}
