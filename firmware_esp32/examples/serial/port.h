/* The serial port, which carries nothing but lines of JSON. */
#pragma once

#include "core/console.h"

/* From now on ESP-IDF's log stays off the port, and its last line shows in the status. */
void port_divert_log(void);
void port_add_log_to_status(FILE *out);

void port_start(size_t longest_line_bytes);
/* Give the console what has arrived, for at most a few milliseconds. */
void port_read(ef_console *console);
void port_end_line(void);
