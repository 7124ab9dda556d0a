/* Reads a port's certificates and settles what its handshakes may agree on. */
#include "net/tls_session.h"

#include "base/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For TLS 1.2: forward secrecy and AEAD, which is also what HTTP/2 demands. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

/* A client that offers only other protocols is let in, so that it can be told of the right port. */
static int choose_protocol(SSL *ssl, const unsigned char **out_name, unsigned char *out_size,
                           const unsigned char *offered, unsigned offered_size, void *context)
{
    (void)ssl;
    const char *ours = ((const thal_tls *)context)->options.protocol;
    size_t size = strlen(ours);
    for (size_t at = 0; at + size < offered_size; at += offered[at] + 1U) {
        if (offered[at] == size && memcmp(offered + at + 1, ours, size) == 0) {
            *out_name = offered + at + 1;
            *out_size = offered[at];
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_NOACK;
}

/* OpenSSL's own callback would wait at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int refuse_password(char *buffer, int size, int writing, void *context)
{
    (void)buffer, (void)size, (void)writing;
    ((thal_tls *)context)->asked_for_password = true;
    return -1;
}

static thal_status configure(thal_tls *tls)
{
    static const unsigned char session_context[] = "thalassa";
    const thal_openssl *api = &tls->api;
    SSL_CTX *context = tls->context = api->SSL_CTX_new(api->TLS_server_method());
    if (!context || !api->SSL_CTX_set_cipher_list(context, CIPHERS))
        return thal_fail(THAL_INTERNAL, "OpenSSL does not start (%s); check its openssl.cnf",
                         thal_openssl_take_reason(api));
    if (api->SSL_CTX_ctrl(context, SSL_CTRL_GET_MIN_PROTO_VERSION, 0, NULL) < TLS1_2_VERSION)
        api->SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL);
    /* Both protocols frame their own messages, so they notice one that is cut short. */
    api->SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    api->SSL_CTX_ctrl(context, SSL_CTRL_MODE,
                      SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS, NULL);
    /* One record a read, even if it holds no data, so that no peer can keep a loop to itself. */
    api->SSL_CTX_ctrl(context, SSL_CTRL_CLEAR_MODE, SSL_MODE_AUTO_RETRY, NULL);
    /* Sessions resume by ticket, which costs no memory here. */
    api->SSL_CTX_ctrl(context, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
    api->SSL_CTX_set_session_id_context(context, session_context, sizeof session_context);
    api->SSL_CTX_set_alpn_select_cb(context, choose_protocol, tls);
    api->SSL_CTX_set_default_passwd_cb(context, refuse_password);
    api->SSL_CTX_set_default_passwd_cb_userdata(context, tls);
    return THAL_OK;
}

static thal_status check_readable(const thal_tls *tls, const char *flag, const char *path)
{
    if (access(path, R_OK) == 0)
        return THAL_OK;
    return thal_fail_errno(errno, "%s-%s needs a PEM file, but cannot read '%s'",
                           tls->options.flag_prefix, flag, path);
}

static thal_status fail_content(const thal_tls *tls, const char *flag, const char *path,
                                const char *thing, const char *first_line)
{
    return thal_fail(THAL_INVALID_ARG,
                     "%s-%s: '%s' holds no usable %s (%s); give a PEM file with a line like "
                     "-----BEGIN %s-----",
                     tls->options.flag_prefix, flag, path, thing,
                     thal_openssl_take_reason(&tls->api), first_line);
}

static thal_status load_key(thal_tls *tls)
{
    const char *path = tls->options.key_file;
    THAL_TRY(check_readable(tls, "server-key", path));
    if (tls->api.SSL_CTX_use_PrivateKey_file(tls->context, path, SSL_FILETYPE_PEM) == 1)
        return THAL_OK;
    if (!tls->asked_for_password)
        return fail_content(tls, "server-key", path, "private key", "PRIVATE KEY");
    return thal_fail(THAL_INVALID_ARG,
                     "%s-server-key: '%s' needs a password; write a copy without one: openssl "
                     "pkey -in '%s' -out plain.key",
                     tls->options.flag_prefix, path, path);
}

static thal_status load_certificate(thal_tls *tls)
{
    const thal_openssl *api = &tls->api;
    const char *prefix = tls->options.flag_prefix;
    const char *path = tls->options.certificate_file;
    THAL_TRY(check_readable(tls, "server-cert", path));
    if (api->SSL_CTX_use_certificate_chain_file(tls->context, path) != 1)
        return fail_content(tls, "server-cert", path, "certificate", "CERTIFICATE");
    if (api->SSL_CTX_check_private_key(tls->context) != 1)
        return thal_fail(
            THAL_INVALID_ARG,
            "%s-server-key '%s' is not the key of %s-server-cert '%s'; give a matching "
            "pair, with the server's own certificate first in its file",
            prefix, tls->options.key_file, prefix, path);
    const X509 *certificate = api->SSL_CTX_get0_certificate(tls->context);
    if (api->X509_cmp_time(api->X509_get0_notAfter(certificate), NULL) < 0)
        thal_log(THAL_LOG_WARNING,
                 "%s-server-cert '%s' has expired, so clients will refuse it; renew it", prefix,
                 path);
    return THAL_OK;
}

static thal_status require_client_certificates(thal_tls *tls)
{
    const char *path = tls->options.root_file;
    THAL_TRY(check_readable(tls, "root-cert", path));
    if (tls->api.SSL_CTX_load_verify_file(tls->context, path) != 1)
        return fail_content(tls, "root-cert", path, "certificate", "CERTIFICATE");
    tls->api.SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                                NULL);
    return THAL_OK;
}

static thal_status init(thal_tls *tls)
{
    THAL_TRY(thal_openssl_open(&tls->api));
    THAL_TRY(configure(tls));
    /* With the key first, a pair that does not match is told from a bad file. */
    THAL_TRY(load_key(tls));
    THAL_TRY(load_certificate(tls));
    return tls->options.root_file ? require_client_certificates(tls) : THAL_OK;
}

thal_status thal_tls_create(const thal_tls_options *options, thal_tls **out_tls)
{
    *out_tls = NULL;
    thal_tls *tls = calloc(1, sizeof *tls);
    if (!tls)
        return thal_fail_memory();
    tls->options = *options;
    thal_status status = init(tls);
    if (status)
        thal_tls_destroy(tls);
    else
        *out_tls = tls;
    return status;
}

void thal_tls_destroy(thal_tls *tls)
{
    if (tls && tls->context)
        tls->api.SSL_CTX_free(tls->context);
    free(tls);
}
