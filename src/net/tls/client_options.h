/* How a client uses TLS. Separate from client.h, so that it needs no OpenSSL header. */
#ifndef THAL_NET_TLS_CLIENT_OPTIONS_H
#define THAL_NET_TLS_CLIENT_OPTIONS_H

#include <stdbool.h>

/* What a command calls these settings, so that a message can name the fix. */
typedef struct thal_tls_flag_names {
    const char *root;
    const char *certificate;
    const char *key;
} thal_tls_flag_names;

/* Zeroed, it checks the server's chain against the system's CA certificates, and its name. Its
 * strings are borrowed, and must outlive what is made from it. */
typedef struct thal_tls_client_options {
    const char *root_file;        /* PEM. It replaces the system's CA certificates. */
    const char *certificate_file; /* The client's own, then those that sign it. */
    const char *key_file;         /* If NULL, the key is in the certificate's file. */
    bool certificate_is_der;
    bool key_is_der;
    bool skips_chain;
    bool skips_name;
    const thal_tls_flag_names *flags; /* NULL for --cacert, --cert and --key. */
} thal_tls_client_options;

static inline bool thal_tls_client_has_files(const thal_tls_client_options *options)
{
    return options->root_file || options->certificate_file || options->key_file;
}

#endif
