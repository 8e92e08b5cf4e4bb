/* GET over HTTP/1.0, which has no chunks and no connections to keep. */
#include <stdio.h>
#include <string.h>

#include "host/host.h"

#define MAX_HEADERS 100

/* A byte at a time, so that none of the body is taken. */
static bool read_line(char *line, size_t capacity) {
    for (size_t length = 0; length + 1 < capacity && host_receive((uint8_t *)line + length, 1);) {
        if (line[length++] == '\n') {
            line[length] = '\0';
            return true;
        }
    }
    return false;
}

static bool read_headers(ef_response *response) {
    char line[8192], name[64], value[256];
    if (!read_line(line, sizeof line)) return false;
    if (sscanf(line, "HTTP/%*s %3d", &response->status) != 1) return false;
    for (int count = 0; count < MAX_HEADERS && read_line(line, sizeof line); count++) {
        if (line[0] == '\r' || line[0] == '\n') return true;
        if (sscanf(line, "%63[^:]: %255[^\r\n]", name, value) == 2) {
            ef_response_note(response, name, value);
        }
    }
    return false;
}

static bool send_request(const char *path, const char *authority, const ef_header *headers,
                         size_t count) {
    char text[4096];
    FILE *request = fmemopen(text, sizeof text, "w");
    if (!request) return false;
    fprintf(request, "GET %s HTTP/1.0\r\nHost: %s\r\n", path, authority);
    for (size_t i = 0; i < count; i++) {
        if (*headers[i].value) fprintf(request, "%s: %s\r\n", headers[i].name, headers[i].value);
    }
    fputs("\r\n", request);
    return fclose(request) == 0 && host_send(text);
}

static bool get(const char *url, const ef_header *headers, size_t count, ef_response *response) {
    char scheme[6], authority[256], path[512], host[256], port[6];
    if (sscanf(url, "%5[a-z]://%255[^/]%511s", scheme, authority, path) != 3) return false;
    const bool secure = strcmp(scheme, "https") == 0;
    strcpy(port, secure ? "443" : "80");
    if (sscanf(authority, "[%255[^]]]:%5[0-9]", host, port) < 1 &&
        sscanf(authority, "%255[^:]:%5[0-9]", host, port) < 1) {
        return false;
    }
    return host_open_connection(host, port, secure, &response->untrusted) &&
           send_request(path, authority, headers, count) && read_headers(response);
}

const ef_http host_http = {get, host_receive, host_close_connection};
