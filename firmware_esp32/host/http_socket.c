/* GET over HTTP/1.0, which has no chunks and no connections to keep. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "host/host.h"

#define TIMEOUT_S 10
#define MAX_HEADERS 100

static FILE *connection;

static int connect_to(const char *authority) {
    char host[256], port[6] = "80";
    if (sscanf(authority, "[%255[^]]]:%5[0-9]", host, port) < 1 &&
        sscanf(authority, "%255[^:]:%5[0-9]", host, port) < 1) {
        return -1;
    }
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *addresses;
    if (getaddrinfo(host, port, &hints, &addresses) != 0) return -1;
    int peer = -1;
    for (const struct addrinfo *each = addresses; each && peer < 0; each = each->ai_next) {
        const struct timeval timeout = {.tv_sec = TIMEOUT_S};
        peer = socket(each->ai_family, each->ai_socktype, each->ai_protocol);
        if (peer < 0) continue;
        setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
        setsockopt(peer, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        if (connect(peer, each->ai_addr, each->ai_addrlen) != 0) {
            close(peer);
            peer = -1;
        }
    }
    freeaddrinfo(addresses);
    return peer;
}

static bool read_headers(ef_response *response) {
    char line[8192], name[64], value[256];
    if (!fgets(line, sizeof line, connection)) return false;
    if (sscanf(line, "HTTP/%*s %3d", &response->status) != 1) return false;
    for (int count = 0; count < MAX_HEADERS && fgets(line, sizeof line, connection); count++) {
        if (line[0] == '\r' || line[0] == '\n') return true;
        if (sscanf(line, "%63[^:]: %255[^\r\n]", name, value) == 2) {
            ef_response_note(response, name, value);
        }
    }
    return false;
}

static bool get(const char *url, const ef_header *headers, size_t count, ef_response *response) {
    char authority[256], path[512];
    if (sscanf(url, "http://%255[^/]%511s", authority, path) != 2) return false;
    const int peer = connect_to(authority);
    if (peer < 0) return false;
    connection = fdopen(peer, "r+");
    if (!connection) {
        close(peer);
        return false;
    }
    fprintf(connection, "GET %s HTTP/1.0\r\nHost: %s\r\n", path, authority);
    for (size_t i = 0; i < count; i++) {
        if (*headers[i].value) fprintf(connection, "%s: %s\r\n", headers[i].name, headers[i].value);
    }
    fputs("\r\n", connection);
    return fflush(connection) == 0 && read_headers(response);
}

static uint32_t read_body(uint8_t *bytes, uint32_t count) {
    return ferror(connection) ? 0 : (uint32_t)fread(bytes, 1, count, connection);
}

static void close_connection(void) {
    if (connection) fclose(connection);
    connection = NULL;
}

const ef_http host_http = {get, read_body, close_connection};
