#include "net/tls/context.h"

#include <errno.h>
#include <unistd.h>

/* For TLS 1.2: forward secrecy and AEAD, which is also what HTTP/2 demands. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

/* OpenSSL's own callback would wait at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int refuse_password(char *buffer, int size, int writing, void *context)
{
    (void)buffer, (void)size, (void)writing;
    ((thal_tls_context *)context)->asked_for_password = true;
    return -1;
}

thal_status thal_tls_context_init(thal_tls_context *context, bool is_client)
{
    THAL_TRY(thal_openssl_open(&context->api));
    const thal_openssl *api = &context->api;
    SSL_CTX *handle = context->handle =
        api->SSL_CTX_new(is_client ? api->TLS_client_method() : api->TLS_server_method());
    if (!handle || !api->SSL_CTX_set_cipher_list(handle, CIPHERS))
        return thal_fail(THAL_INTERNAL, "OpenSSL does not start (%s); check its openssl.cnf",
                         thal_openssl_take_reason(api));
    if (api->SSL_CTX_ctrl(handle, SSL_CTRL_GET_MIN_PROTO_VERSION, 0, NULL) < TLS1_2_VERSION)
        api->SSL_CTX_ctrl(handle, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL);
    /* Both protocols frame their own messages, so they notice one that is cut short. */
    api->SSL_CTX_set_options(handle, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    api->SSL_CTX_ctrl(handle, SSL_CTRL_MODE,
                      SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS, NULL);
    api->SSL_CTX_set_default_passwd_cb(handle, refuse_password);
    api->SSL_CTX_set_default_passwd_cb_userdata(handle, context);
    return THAL_OK;
}

void thal_tls_context_deinit(thal_tls_context *context)
{
    if (context->handle)
        context->api.SSL_CTX_free(context->handle);
}

static thal_status check_readable(thal_tls_file file)
{
    if (access(file.path, R_OK) == 0)
        return THAL_OK;
    return thal_fail_errno(errno, "%s needs a %s file, but cannot read '%s'", file.flag,
                           file.is_der ? "DER" : "PEM", file.path);
}

static thal_status fail_content(const thal_tls_context *context, thal_tls_file file,
                                const char *thing, const char *first_line)
{
    const char *reason = thal_openssl_take_reason(&context->api);
    if (file.is_der)
        return thal_fail(THAL_INVALID_ARG,
                         "%s: '%s' holds no usable %s in DER (%s); if it is text, its type is PEM",
                         file.flag, file.path, thing, reason);
    return thal_fail(THAL_INVALID_ARG,
                     "%s: '%s' holds no usable %s (%s); give a PEM file with a line like "
                     "-----BEGIN %s-----",
                     file.flag, file.path, thing, reason, first_line);
}

static thal_status load_key(thal_tls_context *context, thal_tls_file key)
{
    THAL_TRY(check_readable(key));
    int type = key.is_der ? SSL_FILETYPE_ASN1 : SSL_FILETYPE_PEM;
    if (context->api.SSL_CTX_use_PrivateKey_file(context->handle, key.path, type) == 1)
        return THAL_OK;
    if (!context->asked_for_password)
        return fail_content(context, key, "private key", "PRIVATE KEY");
    return thal_fail(THAL_INVALID_ARG,
                     "%s: '%s' needs a password; write a copy without one: openssl pkey -in '%s' "
                     "-out plain.key",
                     key.flag, key.path, key.path);
}

thal_status thal_tls_context_load_identity(thal_tls_context *context, thal_tls_file certificate,
                                           thal_tls_file key)
{
    const thal_openssl *api = &context->api;
    /* The key is loaded first, so that a mismatched pair can be told from a bad file. */
    THAL_TRY(load_key(context, key));
    THAL_TRY(check_readable(certificate));
    int loaded = certificate.is_der
                     ? api->SSL_CTX_use_certificate_file(context->handle, certificate.path,
                                                         SSL_FILETYPE_ASN1)
                     : api->SSL_CTX_use_certificate_chain_file(context->handle, certificate.path);
    if (loaded != 1)
        return fail_content(context, certificate, "certificate", "CERTIFICATE");
    if (api->SSL_CTX_check_private_key(context->handle) == 1)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "%s '%s' is not the key of %s '%s'; give a matching pair, with the key's own "
                     "certificate first in its file",
                     key.flag, key.path, certificate.flag, certificate.path);
}

thal_status thal_tls_context_trust(thal_tls_context *context, thal_tls_file roots)
{
    THAL_TRY(check_readable(roots));
    if (context->api.SSL_CTX_load_verify_file(context->handle, roots.path) == 1)
        return THAL_OK;
    return fail_content(context, roots, "certificate", "CERTIFICATE");
}
