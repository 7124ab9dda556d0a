/* Reads a port's certificates and settles what its handshakes may agree on. */
#include "net/tls/session.h"

#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FLAG_SIZE = 32,
};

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

static void configure(thal_tls *tls, thal_tls_context *context)
{
    static const unsigned char session_context[] = "thalassa";
    const thal_openssl *api = &context->api;
    SSL_CTX *handle = context->handle;
    /* One record a read, even if it holds no data, so that no peer can keep a loop to itself. */
    api->SSL_CTX_ctrl(handle, SSL_CTRL_CLEAR_MODE, SSL_MODE_AUTO_RETRY, NULL);
    /* Sessions resume by ticket, which costs no memory here. */
    api->SSL_CTX_ctrl(handle, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
    api->SSL_CTX_set_session_id_context(handle, session_context, sizeof session_context);
    api->SSL_CTX_set_alpn_select_cb(handle, choose_protocol, tls);
}

static thal_tls_file file_of(const thal_tls *tls, const char *path, const char *ending,
                             char out_flag[FLAG_SIZE])
{
    snprintf(out_flag, FLAG_SIZE, "%s-%s", tls->options.flag_prefix, ending);
    return (thal_tls_file){.path = path, .flag = out_flag};
}

static thal_status load_identity(const thal_tls *tls, thal_tls_context *context)
{
    char flags[2][FLAG_SIZE];
    thal_tls_file chain = file_of(tls, tls->options.certificate_file, "server-cert", flags[0]);
    thal_tls_file key = file_of(tls, tls->options.key_file, "server-key", flags[1]);
    return thal_tls_context_load_identity(context, chain, key);
}

static thal_status check_expiry(const thal_tls *tls, const thal_tls_context *context)
{
    const thal_openssl *api = &context->api;
    const X509 *certificate = api->SSL_CTX_get0_certificate(context->handle);
    if (api->X509_cmp_time(api->X509_get0_notAfter(certificate), NULL) >= 0)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "%s-server-cert '%s' has expired, so clients will refuse it; renew it",
                     tls->options.flag_prefix, tls->options.certificate_file);
}

static thal_status require_client_certificates(const thal_tls *tls, thal_tls_context *context)
{
    char flag[FLAG_SIZE];
    thal_tls_file roots = file_of(tls, tls->options.root_file, "root-cert", flag);
    THAL_TRY(thal_tls_context_trust(context, roots));
    context->api.SSL_CTX_set_verify(context->handle,
                                    SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return THAL_OK;
}

static thal_status read_files(thal_tls *tls, thal_tls_context *context)
{
    THAL_TRY(thal_tls_context_init(context, false));
    context->api.ERR_clear_error();
    configure(tls, context);
    THAL_TRY(load_identity(tls, context));
    return tls->options.root_file ? require_client_certificates(tls, context) : THAL_OK;
}

thal_status thal_tls_create(const thal_tls_options *options, thal_tls **out_tls)
{
    *out_tls = NULL;
    thal_tls *tls = calloc(1, sizeof *tls);
    if (!tls)
        return thal_fail_memory();
    tls->options = *options;
    pthread_mutex_init(&tls->lock, NULL);
    thal_status status = read_files(tls, &tls->context);
    if (status) {
        thal_tls_destroy(tls);
        return status;
    }
    thal_log_status(THAL_LOG_WARNING, check_expiry(tls, &tls->context));
    *out_tls = tls;
    return THAL_OK;
}

/* Each connection holds a reference to the handle that it began with. The new one has new ticket
 * keys, so a client whose CA has been removed cannot resume its session. */
thal_status thal_tls_reload(thal_tls *tls)
{
    if (!tls)
        return THAL_OK;
    thal_tls_context spare = {0};
    thal_status status = read_files(tls, &spare);
    if (!status)
        status = check_expiry(tls, &spare);
    if (!status) {
        SSL_CTX *fresh = spare.handle;
        spare.api.SSL_CTX_set_default_passwd_cb_userdata(fresh, &tls->context);
        pthread_mutex_lock(&tls->lock);
        spare.handle = tls->context.handle;
        tls->context.handle = fresh;
        pthread_mutex_unlock(&tls->lock);
    }
    thal_tls_context_deinit(&spare);
    return status;
}

void thal_tls_destroy(thal_tls *tls)
{
    if (!tls)
        return;
    thal_tls_context_deinit(&tls->context);
    pthread_mutex_destroy(&tls->lock);
    free(tls);
}
