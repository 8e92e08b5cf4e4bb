/* A TCP connection, with Mbed TLS on top if it is secure, as on a board. */
#include <mbedtls/net_sockets.h>
#include <mbedtls/ssl.h>
#include <netdb.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "host/host.h"

#define TIMEOUT_S 10
#define SYSTEM_CERTIFICATES "/etc/ssl/certs/ca-certificates.crt"

static mbedtls_net_context peer = {-1};
static mbedtls_ssl_context session;
static bool in_session;

static int connect_to(const char *host, const char *port) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *addresses;
    if (getaddrinfo(host, port, &hints, &addresses) != 0) return -1;
    int made = -1;
    for (const struct addrinfo *each = addresses; each && made < 0; each = each->ai_next) {
        const struct timeval timeout = {.tv_sec = TIMEOUT_S};
        made = socket(each->ai_family, each->ai_socktype, each->ai_protocol);
        if (made < 0) continue;
        setsockopt(made, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
        setsockopt(made, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        if (connect(made, each->ai_addr, each->ai_addrlen) != 0) {
            close(made);
            made = -1;
        }
    }
    freeaddrinfo(addresses);
    return made;
}

static int random_bytes(void *unused, unsigned char *bytes, size_t count) {
    (void)unused;
    return getrandom(bytes, count, 0) == (ssize_t)count ? 0 : -1;
}

/* If no certificate can be read, none is trusted. */
static const mbedtls_ssl_config *configuration(void) {
    static mbedtls_ssl_config config;
    static mbedtls_x509_crt trusted;
    static bool made;
    if (made) return &config;
    made = true;
    char ca[EF_CA_BYTES];
    mbedtls_x509_crt_init(&trusted);
    if (host_get_setting("ca", ca, sizeof ca)) {
        mbedtls_x509_crt_parse(&trusted, (const unsigned char *)ca, strlen(ca) + 1);
    } else {
        mbedtls_x509_crt_parse_file(&trusted, SYSTEM_CERTIFICATES);
    }
    mbedtls_ssl_config_init(&config);
    mbedtls_ssl_config_defaults(&config, MBEDTLS_SSL_IS_CLIENT, MBEDTLS_SSL_TRANSPORT_STREAM,
                                MBEDTLS_SSL_PRESET_DEFAULT);
    mbedtls_ssl_conf_authmode(&config, MBEDTLS_SSL_VERIFY_REQUIRED);
    mbedtls_ssl_conf_ca_chain(&config, &trusted, NULL);
    mbedtls_ssl_conf_rng(&config, random_bytes, NULL);
    return &config;
}

bool host_open_connection(const char *host, const char *port, bool secure, bool *untrusted) {
    peer.fd = connect_to(host, port);
    if (peer.fd < 0) return false;
    if (!secure) return true;
    mbedtls_ssl_init(&session);
    in_session = true;
    mbedtls_ssl_set_bio(&session, &peer, mbedtls_net_send, mbedtls_net_recv, NULL);
    int error = mbedtls_ssl_setup(&session, configuration());
    if (!error) error = mbedtls_ssl_set_hostname(&session, host);
    if (!error) error = mbedtls_ssl_handshake(&session);
    *untrusted = error == MBEDTLS_ERR_X509_CERT_VERIFY_FAILED;
    return !error;
}

bool host_send(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t left = strlen(text); left;) {
        const int sent = in_session ? mbedtls_ssl_write(&session, bytes, left)
                                    : mbedtls_net_send(&peer, bytes, left);
        if (sent <= 0) return false;
        bytes += sent;
        left -= (size_t)sent;
    }
    return true;
}

uint32_t host_receive(uint8_t *bytes, uint32_t count) {
    const int got = in_session ? mbedtls_ssl_read(&session, bytes, count)
                               : mbedtls_net_recv(&peer, bytes, count);
    return got > 0 ? (uint32_t)got : 0;
}

void host_close_connection(void) {
    if (in_session) mbedtls_ssl_free(&session);
    in_session = false;
    mbedtls_net_free(&peer);
}
