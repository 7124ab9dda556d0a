/* OpenSSL's default path is never used. The bundled OpenSSL looks in its build directory, which on
 * another machine is missing, or could be created by anyone. */
#include "net/tls/ca_certificates.h"

#include "base/checked.h"
#include "os/file.h"
#include "os/system.h"

static const char *find_bundle(thal_arena *arena)
{
    const char *const paths[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Alpine, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* RHEL, Amazon Linux */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",                                 /* macOS and the BSDs */
        thal_path_in_prefix(arena, "ssl/cacert.pem"),        /* A conda environment that holds us */
    };
    for (size_t i = 0; i < THAL_COUNT(paths); i++) {
        if (paths[i] && thal_path_exists(paths[i]))
            return paths[i];
    }
    return NULL;
}

thal_status thal_tls_trust_system(thal_tls_context *context, thal_arena *arena,
                                  const char **out_place)
{
    thal_tls_file file = {.path = thal_system_variable("SSL_CERT_FILE"), .flag = "SSL_CERT_FILE"};
    const char *folder = thal_system_variable("SSL_CERT_DIR");
    if (!file.path && !folder)
        file = (thal_tls_file){.path = find_bundle(arena), .flag = "the system's trust store"};
    *out_place = file.path ? file.path : folder;
    if (folder && context->api.SSL_CTX_load_verify_dir(context->handle, folder) != 1)
        return thal_fail_memory();
    return file.path ? thal_tls_context_trust(context, file) : THAL_OK;
}
