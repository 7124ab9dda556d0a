/* OpenSSL's functions, found at run time so that a process without TLS or S3 never maps the
 * library. */
#ifndef THAL_NET_TLS_OPENSSL_H
#define THAL_NET_TLS_OPENSSL_H

#include "base/status.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#define THAL_OPENSSL_FUNCTIONS(EACH)                                                               \
    EACH(ERR_clear_error)                                                                          \
    EACH(ERR_peek_error)                                                                           \
    EACH(ERR_reason_error_string)                                                                  \
    EACH(EVP_Q_mac)                                                                                \
    EACH(SHA256)                                                                                   \
    EACH(SSL_CTX_check_private_key)                                                                \
    EACH(SSL_CTX_ctrl)                                                                             \
    EACH(SSL_CTX_free)                                                                             \
    EACH(SSL_CTX_get0_certificate)                                                                 \
    EACH(SSL_CTX_get0_param)                                                                       \
    EACH(SSL_CTX_load_verify_dir)                                                                  \
    EACH(SSL_CTX_load_verify_file)                                                                 \
    EACH(SSL_CTX_new)                                                                              \
    EACH(SSL_CTX_set_alpn_protos)                                                                  \
    EACH(SSL_CTX_set_alpn_select_cb)                                                               \
    EACH(SSL_CTX_set_cipher_list)                                                                  \
    EACH(SSL_CTX_set_default_passwd_cb)                                                            \
    EACH(SSL_CTX_set_default_passwd_cb_userdata)                                                   \
    EACH(SSL_CTX_set_options)                                                                      \
    EACH(SSL_CTX_set_session_id_context)                                                           \
    EACH(SSL_CTX_set_verify)                                                                       \
    EACH(SSL_CTX_use_PrivateKey_file)                                                              \
    EACH(SSL_CTX_use_certificate_chain_file)                                                       \
    EACH(SSL_CTX_use_certificate_file)                                                             \
    EACH(SSL_SESSION_has_ticket)                                                                   \
    EACH(SSL_accept)                                                                               \
    EACH(SSL_connect)                                                                              \
    EACH(SSL_ctrl)                                                                                 \
    EACH(SSL_free)                                                                                 \
    EACH(SSL_get0_peer_certificate)                                                                \
    EACH(SSL_get_error)                                                                            \
    EACH(SSL_get_session)                                                                          \
    EACH(SSL_get_sigalgs)                                                                          \
    EACH(SSL_get_verify_result)                                                                    \
    EACH(SSL_new)                                                                                  \
    EACH(SSL_read)                                                                                 \
    EACH(SSL_set_fd)                                                                               \
    EACH(SSL_shutdown)                                                                             \
    EACH(SSL_version)                                                                              \
    EACH(SSL_write)                                                                                \
    EACH(TLS_client_method)                                                                        \
    EACH(TLS_server_method)                                                                        \
    EACH(X509V3_EXT_print_fp)                                                                      \
    EACH(X509_VERIFY_PARAM_set_flags)                                                              \
    EACH(X509_check_host)                                                                          \
    EACH(X509_check_ip_asc)                                                                        \
    EACH(X509_cmp_time)                                                                            \
    EACH(X509_get0_notAfter)                                                                       \
    EACH(X509_get_ext)                                                                             \
    EACH(X509_get_ext_by_NID)                                                                      \
    EACH(X509_verify_cert_error_string)

typedef struct thal_openssl {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define THAL_OPENSSL_MEMBER(name) __typeof__(name) *name;
    THAL_OPENSSL_FUNCTIONS(THAL_OPENSSL_MEMBER)
#undef THAL_OPENSSL_MEMBER
} thal_openssl;

/* Blocks. The library stays open for the life of the process. */
THAL_MUST_USE thal_status thal_openssl_open(thal_openssl *out_api);

/* Empties this thread's error queue, and returns the words of its first entry: a constant. */
const char *thal_openssl_take_reason(const thal_openssl *api);

#endif
