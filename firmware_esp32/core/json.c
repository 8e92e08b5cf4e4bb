#include "core/json.h"

#include <inttypes.h>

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

void ef_json_decision(FILE *out, const ef_decision *decision) {
    switch (decision->kind) {
    case EF_PENDING: fputs("{\"pending\":true}", out); return;
    case EF_LABEL:
        ef_json_field(out, "{", "label", decision->label);
        fprintf(out, ",\"confidence\":%.4f", (double)decision->confidence);
        break;
    }
    fprintf(out, ",\"version\":%" PRIu32 "}", decision->version);
}
