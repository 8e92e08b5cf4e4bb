#include "core/json.h"

#include <inttypes.h>
#include <math.h>

void ef_json_text(FILE *out, const char *text) {
    putc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\') {
            fprintf(out, "\\u%04x", *c);
        } else {
            putc(*c, out);
        }
    }
    putc('"', out);
}

void ef_json_field(FILE *out, const char *before, const char *name, const char *text) {
    fprintf(out, "%s\"%s\":", before, name);
    ef_json_text(out, text);
}

/* JSON has no infinity. */
static void print_number(FILE *out, const char *name, float value) {
    fprintf(out, "{\"%s\":", name);
    if (isfinite(value)) {
        fprintf(out, "%.8g", (double)value);
    } else {
        fputs("null", out);
    }
}

/* Nothing, if the set is empty. */
static void print_names(FILE *out, const char *field, ef_feature_set set, const char *features) {
    if (!set.count) return;
    fprintf(out, ",\"%s\":[", field);
    ef_name_walk walk = {.left = set, .name = features};
    for (const char *name; (name = ef_walk_names(&walk));) {
        ef_json_text(out, name);
        putc(walk.left.count ? ',' : ']', out);
    }
}

void ef_json_decision(FILE *out, const ef_decision *decision) {
    switch (decision->kind) {
    case EF_PENDING: fputs("{\"pending\":true}", out); return;
    case EF_LABEL:
        ef_json_field(out, "{", "label", decision->label);
        fprintf(out, ",\"confidence\":%.4f", (double)decision->confidence);
        break;
    case EF_VALUE: print_number(out, "value", decision->value); break;
    case EF_ANOMALY:
        print_number(out, "score", decision->score);
        fprintf(out, ",\"anomaly\":%s", decision->anomaly ? "true" : "false");
        for (uint32_t i = 0; i < decision->cause_count; i++) {
            fputs(i ? "," : ",\"causes\":[", out);
            ef_json_text(out, decision->causes[i]);
        }
        if (decision->cause_count) putc(']', out);
        break;
    }
    print_names(out, "suspect", decision->suspect, decision->features);
    fprintf(out, ",\"version\":%" PRIu32 "}", decision->version);
}
