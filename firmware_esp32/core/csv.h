/* A line of raw features, as a model's sample. */
#pragma once

#include <stddef.h>

#include "core/model.h"

/* Each cell follows the NUL of the one before. */
typedef struct {
    const char *first;
    uint32_t count;
    char separator;
} ef_cells;

/* Split a line in place, without quotes and the spaces around cells. The separator is the
 * header's if the line has it, and else a semicolon, a comma or a tab, in that order. */
ef_cells ef_csv_split(char *line, ef_cells header);

/* Whether the line names columns: some cell is a feature's name, and no number or category. A
 * sample under `header` is none, though its label or another column may hold such a name. */
bool ef_csv_is_header(ef_cells header, ef_cells line, const ef_bundle *bundle);

/* Set the model's sample: by name under a header, and else in the bundle's order.
 * If that fails, `problem` says why. */
bool ef_csv_set_sample(ef_model *model, ef_cells header, ef_cells row, char *problem,
                       size_t capacity);
