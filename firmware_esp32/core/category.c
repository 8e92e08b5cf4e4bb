/* A text's key is made as `category_key` in edgefed_common/data/inputs.py makes it. */
#include "core/category.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEY_BYTES (EF_MAX_CATEGORY_BYTES + 2) /* With an apostrophe, and a NUL. */
#define MAX_WHOLE_DIGITS 18

static const char digits[] = "0123456789";

/* What the key has in the place of the text's first bytes, and how many of those there are. */
static size_t fold_first(const ef_bundle *bundle, const char *text, const char **piece) {
    const char *written = bundle->folds;
    for (uint32_t i = 0; i < bundle->fold_count; i++) {
        const char *key = ef_next_name(written);
        if (*written == *text && strncmp(text, written, strlen(written)) == 0) {
            *piece = key;
            return strlen(written);
        }
        written = ef_next_name(key);
    }
    return 1;
}

/* In lower case, with one space between words. False if that is longer than any category. */
static bool fold(const ef_bundle *bundle, const char *text, char *key) {
    size_t length = 0;
    for (bool gap = false; *text;) {
        const char ascii[] = {*text >= 'A' && *text <= 'Z' ? (char)(*text | 0x20) : *text, '\0'};
        const char *piece = ascii;
        text += fold_first(bundle, text, &piece);
        if (*piece == ' ' || (*piece >= '\t' && *piece <= '\r')) {
            gap = length > 0;
            continue;
        }
        if (length + gap + strlen(piece) >= KEY_BYTES) return false;
        if (gap) key[length++] = ' ';
        while (*piece) key[length++] = *piece++;
        gap = false;
    }
    key[length] = '\0';
    return true;
}

/* numpy.savetxt writes 1 as 1.000000000000000000e+00. */
static void write_out_exponent(char *key) {
    const char *at = key + (*key == '-');
    if (strspn(at, digits) != 1 || at[1] != '.' || strspn(at + 2, digits) < 6) return;
    at += 2 + strspn(at + 2, digits);
    if (strncmp(at, "e+0", 3) != 0 || strspn(at + 3, digits) != 1 || at[4]) return;
    const double value = strtod(key, NULL);
    if (value == floor(value)) snprintf(key, strlen(key), "%.0f", value);
}

/* A whole number loses its plus sign, its leading zeros and its decimals. */
static const char *plain_number(char *key) {
    const bool negative = *key == '-';
    char *first = key + (negative || *key == '+'), *end = first + strspn(first, digits);
    const bool zero_decimals = (*end == '.' || *end == ',') && end[1];
    if (end == first || end - first > MAX_WHOLE_DIGITS ||
        (zero_decimals ? end[1 + strspn(end + 1, "0")] : *end)) {
        return key;
    }
    *end = '\0';
    while (*first == '0' && first[1]) first++;
    if (negative && *first != '0') *--first = '-';
    return first;
}

uint32_t ef_category_of_text(const ef_bundle *bundle, const ef_feature *feature, const char *text) {
    char buffer[KEY_BYTES], *folded = buffer;
    if (!fold(bundle, text, folded)) return EF_NO_CATEGORY;
    /* A CSV file has an apostrophe before text that a spreadsheet would run. */
    folded += *folded == '\'' && strspn(folded + strspn(folded, "'"), "=+-@");
    write_out_exponent(folded);
    const char *key = plain_number(folded), *category = feature->categories;
    for (uint32_t i = 0; i < feature->category_count; i++, category = ef_next_name(category)) {
        if (strcmp(key, category) == 0) return i;
    }
    return EF_NO_CATEGORY;
}

uint32_t ef_category_of_code(const ef_feature *feature, float code) {
    const char *category = feature->categories;
    for (uint32_t i = 0; i < feature->category_count; i++, category = ef_next_name(category)) {
        char *end;
        if (isfinite(code) && strtof(category, &end) == code && !*end) return i;
    }
    return EF_NO_CATEGORY;
}
