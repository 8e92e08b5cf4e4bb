/* JSON, as the serial port and MQTT carry it. */
#pragma once

#include <stdio.h>

#include "core/decision.h"

/* In quotes, and escaped. */
void ef_json_text(FILE *out, const char *text);

/* `before` is "{" for an object's first field, and "," for the others. */
void ef_json_field(FILE *out, const char *before, const char *name, const char *text);

/* A whole object, with no line end. */
void ef_json_decision(FILE *out, const ef_decision *decision);
