#include "net/tls/session.h"

#include "base/checked.h"
#include "base/log.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

enum {
    LARGEST_TRANSMISSION = 1 << 20, /* Per call, so that the loop's other connections get a turn. */
};

#define HTTP2_ADVICE "this port needs TLS; turn it on in the client"

/* Answers a client that does not speak TLS in the protocol that it does speak. */
static void refuse_plain_text(int descriptor, bool is_http2)
{
    static const char http1[] = "HTTP/1.1 400 Bad Request\r\n"
                                "Content-Type: application/json\r\n"
                                "Connection: close\r\n"
                                "\r\n"
                                "{\"error\":\"this port needs TLS; use https:// instead of "
                                "http://, or ssl=True in tritonclient\"}\n";
    /* Empty SETTINGS, then GOAWAY with no stream taken and the code INADEQUATE_SECURITY. */
    char http2[] = "\0\0\0\4\0\0\0\0\0"
                   "\0\0?\7\0\0\0\0\0"
                   "\0\0\0\0\0\0\0\14" HTTP2_ADVICE;
    http2[11] = (char)(8 + strlen(HTTP2_ADVICE));
    send(descriptor, is_http2 ? http2 : http1, (is_http2 ? sizeof http2 : sizeof http1) - 1,
         MSG_NOSIGNAL);
    thal_log(THAL_LOG_VERBOSE, "refusing a client that does not use TLS");
}

/* DONE means that the client has begun a handshake, and that the session can take it up. */
static thal_handshake begin(thal_tls_session *session, int descriptor)
{
    char start[3] = {0};
    ssize_t size = recv(descriptor, start, sizeof start, MSG_PEEK);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return THAL_HANDSHAKE_WAITING;
    if (size <= 0)
        return THAL_HANDSHAKE_FAILED;
    if (start[0] != SSL3_RT_HANDSHAKE) {
        refuse_plain_text(descriptor, memcmp(start, "PRI", sizeof start) == 0);
        return THAL_HANDSHAKE_FAILED;
    }
    const thal_openssl *api = &session->context->api;
    thal_tls *tls = THAL_CONTAINER(session->context, thal_tls, context);
    pthread_mutex_lock(&tls->lock);
    session->ssl = api->SSL_new(tls->context.handle);
    pthread_mutex_unlock(&tls->lock);
    bool ready = session->ssl && api->SSL_set_fd(session->ssl, descriptor) == 1;
    return ready ? THAL_HANDSHAKE_DONE : THAL_HANDSHAKE_FAILED;
}

static bool must_wait(int error)
{
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static void log_failed_handshake(const thal_tls_session *session)
{
    const thal_openssl *api = &session->context->api;
    const char *reason = thal_openssl_take_reason(api);
    long verdict = api->SSL_get_verify_result(session->ssl);
    thal_log(THAL_LOG_VERBOSE, "a TLS handshake failed: %s",
             verdict == X509_V_OK ? reason : api->X509_verify_cert_error_string(verdict));
}

thal_handshake thal_tls_shake_hands(thal_tls_session *session, int descriptor)
{
    thal_handshake begun = session->ssl ? THAL_HANDSHAKE_DONE : begin(session, descriptor);
    if (begun != THAL_HANDSHAKE_DONE)
        return begun;
    /* The error queue is per thread, so clear what other connections left in it. */
    const thal_openssl *api = &session->context->api;
    api->ERR_clear_error();
    int result = api->SSL_accept(session->ssl);
    int error = api->SSL_get_error(session->ssl, result);
    session->needs_write = error == SSL_ERROR_WANT_WRITE;
    if (result == 1)
        return THAL_HANDSHAKE_DONE;
    if (must_wait(error))
        return THAL_HANDSHAKE_WAITING;
    log_failed_handshake(session);
    return THAL_HANDSHAKE_FAILED;
}

ssize_t thal_tls_receive(thal_tls_session *session, uv_buf_t target)
{
    const thal_openssl *api = &session->context->api;
    api->ERR_clear_error();
    int size = api->SSL_read(session->ssl, target.base, THAL_TLS_RECORD_SIZE);
    int error = api->SSL_get_error(session->ssl, size);
    session->needs_write = error == SSL_ERROR_WANT_WRITE;
    if (size > 0)
        return size;
    if (error == SSL_ERROR_ZERO_RETURN)
        return 0;
    errno = must_wait(error) ? EAGAIN : EPROTO;
    return -1;
}

typedef struct cursor {
    const uv_buf_t *piece;
    const uv_buf_t *end;
    size_t offset;
} cursor;

/* The next record's bytes. Small pieces are joined in `room`, so that they share a record. */
static uv_buf_t take_record(cursor *at, char room[THAL_TLS_RECORD_SIZE])
{
    size_t size = 0;
    while (at->piece < at->end && size < THAL_TLS_RECORD_SIZE) {
        size_t part = THAL_MIN(at->piece->len - at->offset, THAL_TLS_RECORD_SIZE - size);
        char *bytes = part ? at->piece->base + at->offset : NULL;
        at->offset += part;
        if (at->offset == at->piece->len)
            *at = (cursor){at->piece + 1, at->end, 0};
        if (part == THAL_TLS_RECORD_SIZE)
            return (uv_buf_t){.base = bytes, .len = part};
        if (part)
            memcpy(room + size, bytes, part);
        size += part;
    }
    return (uv_buf_t){.base = room, .len = size};
}

ssize_t thal_tls_transmit(thal_tls_session *session, const uv_buf_t *pieces, size_t count)
{
    const thal_openssl *api = &session->context->api;
    char room[THAL_TLS_RECORD_SIZE];
    cursor at = {pieces, pieces + count, 0};
    ssize_t sent = 0;
    api->ERR_clear_error();
    for (uv_buf_t record; sent < LARGEST_TRANSMISSION && (record = take_record(&at, room)).len;) {
        int size = api->SSL_write(session->ssl, record.base, (int)record.len);
        if (size <= 0) {
            bool is_full = api->SSL_get_error(session->ssl, size) == SSL_ERROR_WANT_WRITE;
            errno = is_full ? EAGAIN : EPROTO;
            return is_full && sent ? sent : -1;
        }
        sent += size;
    }
    return sent;
}

void thal_tls_end(thal_tls_session *session, bool cleanly)
{
    if (session->ssl && cleanly)
        session->context->api.SSL_shutdown(session->ssl);
    if (session->ssl)
        session->context->api.SSL_free(session->ssl);
    *session = (thal_tls_session){0};
}
