#include "core/csv.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/category.h"

static char separator_of(const char *line, ef_cells header) {
    if (header.count && strchr(line, header.separator)) return header.separator;
    return strchr(line, ';') ? ';' : strchr(line, ',') ? ',' : '\t';
}

ef_cells ef_csv_split(char *line, ef_cells header) {
    ef_cells cells = {line, 0, separator_of(line, header)};
    const char *in = line;
    char *out = line, stop;
    do {
        const char *cell = out;
        bool quoted = false;
        for (; *in && (quoted || *in != cells.separator); in++) {
            if (*in == '"' && !(quoted && in[1] == '"')) {
                quoted = !quoted;
            } else if (out > cell || (*in != ' ' && *in != '\t')) {
                in += *in == '"';
                *out++ = *in;
            }
        }
        while (out > cell && (out[-1] == ' ' || out[-1] == '\t')) out--;
        stop = *in++;
        *out++ = '\0';
        cells.count++;
    } while (stop);
    return cells;
}

static bool parse_number(const char *cell, char separator, float *value) {
    static const char *const missing[] = {"", "?", "NA", "N/A", "null"};
    *value = NAN;
    for (size_t i = 0; i < sizeof missing / sizeof *missing; i++) {
        if (ef_same_name(cell, missing[i])) return true;
    }
    char text[48], *end;
    if (strlen(cell) >= sizeof text) return false;
    /* Spreadsheets write semicolons where the comma is the decimal mark. */
    char *comma = strchr(strcpy(text, cell), ',');
    if (comma && separator == ';') *comma = '.';
    *value = strtof(text, &end);
    return *end == '\0';
}

static bool is_category_of(const ef_bundle *bundle, uint32_t index, const char *cell) {
    const ef_feature feature = ef_bundle_feature(bundle, index);
    return feature.category_count && ef_category_of_text(bundle, &feature, cell) != EF_NO_CATEGORY;
}

static bool is_category(const ef_bundle *bundle, const char *cell) {
    for (uint32_t i = 0; i < bundle->feature_count; i++) {
        if (is_category_of(bundle, i, cell)) return true;
    }
    return false;
}

static bool names_a_feature(ef_cells line, const ef_bundle *bundle) {
    const char *cell = line.first;
    for (uint32_t column = 0; column < line.count; column++, cell = ef_next_name(cell)) {
        float value;
        if (parse_number(cell, line.separator, &value)) continue;
        const char *feature = bundle->features;
        for (uint32_t i = 0; i < bundle->feature_count; i++, feature = ef_next_name(feature)) {
            if (ef_same_name(cell, feature) && !is_category(bundle, cell)) return true;
        }
    }
    return false;
}

/* The cell under a name, or NULL unless exactly one column has that name. */
static const char *cell_named(ef_cells header, ef_cells row, const char *feature) {
    const char *name = header.first, *cell = row.first, *found = NULL;
    for (uint32_t column = 0; column < header.count; column++) {
        if (ef_same_name(name, feature)) {
            if (found) return NULL;
            found = cell;
        }
        name = ef_next_name(name);
        cell = ef_next_name(cell);
    }
    return found;
}

/* One more cell than features is a label only if it could not be the last feature's value, in a
 * row that starts with an index. */
static bool ends_in_label(ef_cells row, const ef_bundle *bundle) {
    const char *before = row.first;
    for (uint32_t i = 2; i < row.count; i++) before = ef_next_name(before);
    const char *cell = ef_next_name(before);
    const uint32_t last = bundle->feature_count - 1;
    if (is_category_of(bundle, last, cell)) return is_category_of(bundle, last, before);
    float value;
    return !parse_number(cell, row.separator, &value);
}

static bool is_labelled(ef_cells row, uint32_t values, const ef_bundle *bundle) {
    return row.count == values + 1 && ends_in_label(row, bundle);
}

/* Whether every feature has a value or a gap in its place, and not all are gaps. */
static bool is_sample(ef_cells header, ef_cells row, const ef_bundle *bundle) {
    const uint32_t count = bundle->feature_count;
    if (header.count ? row.count != header.count : !is_labelled(row, count, bundle)) return false;
    const char *feature = bundle->features, *next = row.first;
    bool read = false;
    for (uint32_t i = 0; i < count; i++, feature = ef_next_name(feature)) {
        const char *cell = header.count ? cell_named(header, row, feature) : next;
        float value = 0;
        if (!cell) return false;
        if (!is_category_of(bundle, i, cell) && !parse_number(cell, row.separator, &value))
            return false;
        read |= !isnan(value);
        if (!header.count) next = ef_next_name(next);
    }
    return read;
}

bool ef_csv_is_header(ef_cells header, ef_cells line, const ef_bundle *bundle) {
    return names_a_feature(line, bundle) && !is_sample(header, line, bundle);
}

bool ef_csv_set_sample(ef_model *model, ef_cells header, ef_cells row, char *problem,
                       size_t capacity) {
    const ef_bundle *bundle = &model->bundle;
    const uint32_t steps = ef_model_sample_steps(model);
    const bool by_name = header.count && steps == 1;
    const uint32_t wanted = by_name ? header.count : steps * bundle->feature_count;
    const bool labelled = !by_name && is_labelled(row, wanted, bundle);
    if (row.count != wanted && !labelled) {
        const bool header_helps = !by_name && steps == 1 && row.count > wanted;
        snprintf(problem, capacity, "%" PRIu32 " cells, but the %s has %" PRIu32 "%s", row.count,
                 by_name ? "header" : "model's input", wanted,
                 header_helps ? "; send a header line first, to pick columns by name" : "");
        return false;
    }
    const char *next = row.first;
    for (uint32_t step = 0; step < steps; step++) {
        const char *feature = bundle->features;
        for (uint32_t i = 0; i < bundle->feature_count; i++, feature = ef_next_name(feature)) {
            const char *cell = by_name ? cell_named(header, row, feature) : next;
            float value;
            if (!cell) {
                snprintf(problem, capacity, "the header must have one column named '%s'", feature);
                return false;
            }
            if (ef_bundle_feature(bundle, i).category_count) {
                ef_model_set_text(model, step, i, cell);
            } else if (parse_number(cell, row.separator, &value)) {
                ef_model_set(model, step, i, value);
            } else {
                snprintf(problem, capacity, "not a number such as -12.5, for '%s'", feature);
                return false;
            }
            if (!by_name) next = ef_next_name(next);
        }
    }
    return true;
}
