/* What the live model has answered, as polls report it. docs/publishing.md gives the text. */
#pragma once

#include <stddef.h>

#include "core/decision.h"

/* So many fit a request's header. The classes that are met later count only as answers. */
#define EF_COUNTED_CLASSES 32
#define EF_COUNTS_TEXT_BYTES (160 + 16 * EF_COUNTED_CLASSES)

/* They only grow, so a poll that is lost or repeated changes nothing at the server. */
typedef struct {
    uint32_t series; /* A random number, which tells the server that the counts began again. */
    ef_decision_kind kind;
    uint32_t answers, suspect, alarms;
    double sum, time_us;      /* Of the values or scores, and of the time that they took. */
    const char *last_suspect; /* A name in the live bundle, or NULL. */
    uint32_t class_count;
    struct {
        uint32_t index, answers;
    } classes[EF_COUNTED_CLASSES];
} ef_counts;

void ef_counts_add(ef_counts *counts, const ef_decision *decision, uint32_t time_us);

void ef_counts_write(const ef_counts *counts, char text[EF_COUNTS_TEXT_BYTES]);
