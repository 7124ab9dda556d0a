#include "net/tls/client.h"

#include "net/tls/ca_certificates.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct thal_tls_client {
    thal_tls_context context;
    thal_tls_client_options options;
    thal_tls_flag_names flags;
    thal_arena arena;
    char *host;
    bool host_is_address;
    const char *roots_place; /* Where the CA certificates are. NULL if there are none. */
};

static thal_status set_host(thal_tls_client *self, const char *host)
{
    /* Certificates and SNI hold neither the zone of an address nor the closing dot of a name. */
    size_t size = strcspn(host, "%");
    self->host = thal_arena_copy(&self->arena, host, size - (size > 1 && host[size - 1] == '.'));
    if (!self->host)
        return thal_fail_memory();
    struct in6_addr address;
    self->host_is_address = inet_pton(AF_INET, self->host, &address) == 1 ||
                            inet_pton(AF_INET6, self->host, &address) == 1;
    return THAL_OK;
}

static thal_status load_identity(thal_tls_client *self)
{
    const thal_tls_client_options *options = &self->options;
    thal_tls_file certificate = {options->certificate_file, self->flags.certificate,
                                 options->certificate_is_der};
    thal_tls_file key = {options->key_file, self->flags.key, options->key_is_der};
    if (!certificate.path && key.path)
        return thal_fail(THAL_INVALID_ARG, "%s needs its certificate; add %s FILE", key.flag,
                         certificate.flag);
    if (!certificate.path)
        return THAL_OK;
    if (key.path)
        return thal_tls_context_load_identity(&self->context, certificate, key);
    return thal_status_prefix(
        thal_tls_context_load_identity(&self->context, certificate, certificate),
        "without %s, the certificate's file must hold the key too", key.flag);
}

static thal_status require_chain(thal_tls_client *self)
{
    const thal_openssl *api = &self->context.api;
    api->SSL_CTX_set_verify(self->context.handle, SSL_VERIFY_PEER, NULL);
    /* A trusted certificate may end the chain even if it is not a root. */
    api->X509_VERIFY_PARAM_set_flags(api->SSL_CTX_get0_param(self->context.handle),
                                     X509_V_FLAG_PARTIAL_CHAIN);
    self->roots_place = self->options.root_file;
    if (!self->roots_place)
        return thal_tls_trust_system(&self->context, &self->arena, &self->roots_place);
    thal_tls_file roots = {.path = self->roots_place, .flag = self->flags.root};
    return thal_tls_context_trust(&self->context, roots);
}

static thal_status init(thal_tls_client *self, const char *host, const char *protocol)
{
    THAL_TRY(set_host(self, host));
    THAL_TRY(thal_tls_context_init(&self->context, true));
    const thal_openssl *api = &self->context.api;
    api->SSL_CTX_ctrl(self->context.handle, SSL_CTRL_SET_READ_AHEAD, 1, NULL);
    const char *offer = thal_arena_printf(&self->arena, "%c%s", (int)strlen(protocol), protocol);
    if (!offer || api->SSL_CTX_set_alpn_protos(self->context.handle, (const unsigned char *)offer,
                                               (unsigned)strlen(offer)) != 0)
        return thal_fail_memory();
    THAL_TRY(load_identity(self));
    return self->options.skips_chain ? THAL_OK : require_chain(self);
}

thal_status thal_tls_client_create(const thal_tls_client_options *options, const char *host,
                                   const char *protocol, thal_tls_client **out_client)
{
    *out_client = NULL;
    thal_tls_client *self = calloc(1, sizeof *self);
    if (!self)
        return thal_fail_memory();
    self->options = *options;
    self->flags =
        options->flags ? *options->flags : (thal_tls_flag_names){"--cacert", "--cert", "--key"};
    thal_status status = init(self, host, protocol);
    if (status)
        thal_tls_client_destroy(self);
    else
        *out_client = self;
    return status;
}

void thal_tls_client_destroy(thal_tls_client *client)
{
    if (!client)
        return;
    thal_tls_context_deinit(&client->context);
    thal_arena_deinit(&client->arena);
    free(client);
}

static thal_status fail_chain(const thal_tls_client *self, const SSL *ssl)
{
    long verdict = self->context.api.SSL_get_verify_result(ssl);
    const char *reason = self->context.api.X509_verify_cert_error_string(verdict);
    switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return thal_fail(THAL_UNAVAILABLE,
                         "its certificate is not valid now (%s); renew it, or set this machine's "
                         "clock",
                         reason);
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        break;
    default:
        return thal_fail(THAL_UNAVAILABLE, "its certificate is unfit (%s); issue it a new one",
                         reason);
    }
    if (!self->roots_place)
        return thal_fail(THAL_UNAVAILABLE,
                         "this machine has no CA certificates to check its certificate against; "
                         "install ca-certificates, or give the one that signed it with %s FILE",
                         self->flags.root);
    return thal_fail(THAL_UNAVAILABLE,
                     "no CA in '%s' signed its certificate (%s); give the one that did with "
                     "%s FILE",
                     self->roots_place, reason, self->flags.root);
}

/* Some servers reject a client without an alert, so the handshake is the only evidence. */
static bool asked_for_certificate(const thal_tls_client *self, SSL *ssl)
{
    /* Only a CertificateRequest carries a server's signature algorithms. */
    return self->context.api.SSL_get_sigalgs(ssl, -1, NULL, NULL, NULL, NULL, NULL) > 0;
}

static thal_status fail_identity(const thal_tls_client *self, const char *reason)
{
    if (!self->options.certificate_file)
        return thal_fail(THAL_UNAVAILABLE,
                         "it asks for a client certificate (%s); give one with %s FILE and %s FILE",
                         reason, self->flags.certificate, self->flags.key);
    return thal_fail(THAL_UNAVAILABLE,
                     "it did not accept the client certificate '%s' (%s); give %s one that is "
                     "current, from a CA that the server trusts",
                     self->options.certificate_file, reason, self->flags.certificate);
}

/* From the error queue, which it empties. */
static thal_status fail_handshake(const thal_tls_client *self, SSL *ssl)
{
    const thal_openssl *api = &self->context.api;
    unsigned long error = api->ERR_peek_error();
    int code = ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
    bool hung_up = !error || ERR_SYSTEM_ERROR(error);
    const char *reason = thal_openssl_take_reason(api);
    if (hung_up)
        reason = "it closed the connection";
    if (!self->options.skips_chain && api->SSL_get_verify_result(ssl) != X509_V_OK)
        return fail_chain(self, ssl);
    if (code == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL)
        return thal_fail(THAL_UNAVAILABLE,
                         "that port serves another protocol (%s); name the right port, or choose "
                         "the protocol to match",
                         reason);
    if (code == SSL_R_TLSV1_UNRECOGNIZED_NAME)
        return thal_fail(THAL_UNAVAILABLE,
                         "it does not serve '%s' (%s); use the name that is on its certificate",
                         self->host, reason);
    if (asked_for_certificate(self, ssl) && (hung_up || code >= SSL_AD_REASON_OFFSET))
        return fail_identity(self, reason);
    if (hung_up || code == SSL_R_WRONG_VERSION_NUMBER || code == SSL_R_PACKET_LENGTH_TOO_LONG)
        return thal_fail(THAL_UNAVAILABLE,
                         "it does not answer in TLS (%s); name its TLS port, or leave out "
                         "https:// and the TLS flags",
                         reason);
    return thal_fail(THAL_UNAVAILABLE,
                     "the handshake broke off (%s); the server must offer TLS 1.3, or 1.2 with "
                     "ECDHE and AES-GCM or ChaCha20, and its log may say more",
                     reason);
}

static thal_status fail_name(const thal_tls_client *self, const X509 *certificate)
{
    const thal_openssl *api = &self->context.api;
    char names[256] = "";
    int index = certificate ? api->X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) : -1;
    FILE *stream = index < 0 ? NULL : fmemopen(names, sizeof names - 1, "w");
    if (stream) {
        api->X509V3_EXT_print_fp(stream, api->X509_get_ext(certificate, index), 0, 0);
        fclose(stream);
    }
    for (char *at = names; *at; at++)
        *at = isprint((unsigned char)*at) ? *at : '?';
    return thal_fail(THAL_UNAVAILABLE,
                     "its certificate is not for '%s' (it lists %s); use a name that it lists, or "
                     "issue one with subjectAltName=%s:%s",
                     self->host, names[0] ? names : "no subjectAltName",
                     self->host_is_address ? "IP" : "DNS", self->host);
}

/* The name is checked separately from the chain, since either check can be turned off. */
static thal_status check_name(const thal_tls_client *self, const SSL *ssl)
{
    const thal_openssl *api = &self->context.api;
    X509 *certificate = api->SSL_get0_peer_certificate(ssl);
    int matches = !certificate ? 0
                  : self->host_is_address
                      ? api->X509_check_ip_asc(certificate, self->host, 0)
                      : api->X509_check_host(certificate, self->host, 0,
                                             X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL);
    return matches == 1 ? THAL_OK : fail_name(self, certificate);
}

static thal_status begin(const thal_tls_client *self, thal_tls_session *session, int descriptor)
{
    const thal_openssl *api = &self->context.api;
    session->context = &self->context;
    session->ssl = api->SSL_new(self->context.handle);
    if (!session->ssl || api->SSL_set_fd(session->ssl, descriptor) != 1)
        return thal_fail_memory();
    if (self->host_is_address || api->SSL_ctrl(session->ssl, SSL_CTRL_SET_TLSEXT_HOSTNAME,
                                               TLSEXT_NAMETYPE_host_name, self->host) == 1)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "TLS cannot carry the host's name (%s); check the address",
                     thal_openssl_take_reason(api));
}

thal_status thal_tls_client_shake_hands(const thal_tls_client *client, thal_tls_session *session,
                                        int descriptor, bool *out_done)
{
    const thal_openssl *api = &client->context.api;
    *out_done = false;
    api->ERR_clear_error();
    if (!session->ssl)
        THAL_TRY(begin(client, session, descriptor));
    int result = api->SSL_connect(session->ssl);
    int error = api->SSL_get_error(session->ssl, result);
    session->needs_write = error == SSL_ERROR_WANT_WRITE;
    if (session->needs_write || error == SSL_ERROR_WANT_READ)
        return THAL_OK;
    if (result != 1)
        return fail_handshake(client, session->ssl);
    if (!client->options.skips_name)
        THAL_TRY(check_name(client, session->ssl));
    *out_done = true;
    return THAL_OK;
}

thal_status thal_tls_client_explain_silence(const thal_tls_client *client,
                                            thal_tls_session *session)
{
    const thal_openssl *api = &client->context.api;
    SSL *ssl = session->ssl;
    unsigned long error = api->ERR_peek_error();
    if (!error || ERR_SYSTEM_ERROR(error)) {
        /* A write that failed has left the server's alert unread. */
        char record[THAL_TLS_RECORD_SIZE];
        if (thal_tls_receive(session, (uv_buf_t){.base = record, .len = sizeof record}) > 0)
            return THAL_OK;
    }
    bool was_accepted = api->SSL_version(ssl) < TLS1_3_VERSION ||
                        api->SSL_SESSION_has_ticket(api->SSL_get_session(ssl));
    return was_accepted || !asked_for_certificate(client, ssl) ? THAL_OK
                                                               : fail_handshake(client, ssl);
}
