/* A line of comma-separated raw features, as the input of a classifier. */
#pragma once

#include <stddef.h>

#include "core/classifier.h"

/* Each cell follows the NUL of the one before. */
typedef struct {
    const char *first;
    uint32_t count;
} ef_cells;

/* Split a line in place, without quotes and the spaces around cells. */
ef_cells ef_csv_split(char *line);

/* Whether the line names columns: some cell is a feature's name, and not a number. */
bool ef_csv_is_header(ef_cells line, const ef_bundle *bundle);

/* Set the classifier's input: by name under a header, and else in the bundle's order.
 * If that fails, `problem` says why. */
bool ef_csv_set_input(const ef_classifier *classifier, ef_cells header, ef_cells row, char *problem,
                      size_t capacity);
