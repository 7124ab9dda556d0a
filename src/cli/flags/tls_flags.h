/* The TLS flags that `infer` and `analyze` share. They have curl's names. */
#ifndef THAL_CLI_FLAGS_TLS_FLAGS_H
#define THAL_CLI_FLAGS_TLS_FLAGS_H

#include "cli/flags/flags.h"
#include "net/tls/client_options.h"

/* clang-format off */
#define THAL_TLS_FLAG(options, member, flag, value, word, text) \
    {.name = (flag), .type = &(const thal_flag_type){.kind = (value), .placeholder = (word)}, \
     .help = (text), .added = true, .target = THAL_FLAG_TARGET(options, member)}

/* Rows of a table. In the struct `options`, `tls` is a thal_tls_client_options, and `insecure` a
 * bool for thal_tls_flags_apply. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define THAL_TLS_FLAGS(options, tls, insecure) \
    {.help = "TLS, which an https:// address or any of these flags turns on"}, \
    THAL_TLS_FLAG(options, tls.root_file, "cacert", THAL_FLAG_TEXT, "FILE", \
                  "The CA certificates to trust, in place of the system's"), \
    THAL_TLS_FLAG(options, tls.certificate_file, "cert", THAL_FLAG_TEXT, "FILE", \
                  "This client's certificate, for mutual TLS"), \
    THAL_TLS_FLAG(options, tls.key_file, "key", THAL_FLAG_TEXT, "FILE", \
                  "Its private key, if that is not in the same file"), \
    THAL_TLS_FLAG(options, insecure, "insecure", THAL_FLAG_SWITCH, NULL, \
                  "Accepts any certificate from the server, and so an impostor's")
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* Applies --insecure, and returns whether any of these flags was given. */
static inline bool thal_tls_flags_apply(thal_tls_client_options *tls, bool insecure)
{
    tls->skips_chain = tls->skips_name = insecure;
    return insecure || thal_tls_client_has_files(tls);
}

#endif
