/* The TLS flags that `infer` and `analyze` share. They have curl's names. */
#ifndef THAL_CLI_FLAGS_TLS_FLAGS_H
#define THAL_CLI_FLAGS_TLS_FLAGS_H

#include "cli/flags/flags.h"

/* clang-format off */
#define THAL_TLS_FLAG(options, member, flag, value, word, text) \
    {.name = (flag), .type = &(const thal_flag_type){.kind = (value), .placeholder = (word)}, \
     .help = (text), .added = true, .target = THAL_FLAG_TARGET(options, member)}

/* Rows of a table. In the struct `options`, `tls` is a thal_tls_client_options, and `insecure` a
 * bool on which the command acts. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define THAL_TLS_FLAGS(options, tls, insecure) \
    {.help = "TLS, which an https:// address or any of these flags turns on"}, \
    THAL_TLS_FLAG(options, tls.root_file, "cacert", THAL_FLAG_TEXT, "FILE", \
                  "The authorities to trust, in place of the system's"), \
    THAL_TLS_FLAG(options, tls.certificate_file, "cert", THAL_FLAG_TEXT, "FILE", \
                  "This client's certificate, for mutual TLS"), \
    THAL_TLS_FLAG(options, tls.key_file, "key", THAL_FLAG_TEXT, "FILE", \
                  "Its private key, if that is not in the same file"), \
    THAL_TLS_FLAG(options, insecure, "insecure", THAL_FLAG_SWITCH, NULL, \
                  "Accepts any certificate from the server, and so an impostor's")
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#endif
