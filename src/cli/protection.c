#include "cli/protection.h"

#include "base/checked.h"

enum {
    HANDSHAKE_TIMEOUT_MS = 10000,
};

static bool is_set(const char *path)
{
    return path && path[0];
}

static thal_status create_tls(const thal_tls_flags *flags, bool is_on, thal_tls_options options,
                              thal_tls **out_tls)
{
    const char *prefix = options.flag_prefix;
    bool mutual = flags->mutual > 0;
    if (!is_on && !mutual) {
        if (is_set(flags->certificate_file) || is_set(flags->key_file) || is_set(flags->root_file))
            thal_log(THAL_LOG_WARNING,
                     "the files of the %s flags are not used, and that port has no TLS; add "
                     "%s-use-ssl=true",
                     prefix, prefix);
        return THAL_OK;
    }
    if (!is_set(flags->certificate_file) || !is_set(flags->key_file))
        return thal_fail(THAL_INVALID_ARG,
                         "TLS needs a certificate and its key; give %s-server-cert=FILE and "
                         "%s-server-key=FILE",
                         prefix, prefix);
    if (mutual && !is_set(flags->root_file))
        return thal_fail(THAL_INVALID_ARG,
                         "mutual TLS needs the CA that signs the clients' certificates; "
                         "give %s-root-cert=FILE",
                         prefix);
    if (!mutual && is_set(flags->root_file))
        thal_log(THAL_LOG_WARNING,
                 "%s-root-cert is not used, and clients need no certificate; add "
                 "%s-use-ssl-mutual=true",
                 prefix, prefix);
    options.certificate_file = flags->certificate_file;
    options.key_file = flags->key_file;
    options.root_file = mutual ? flags->root_file : NULL;
    return thal_tls_create(&options, out_tls);
}

thal_status thal_protection_init(thal_protection *protection, const thal_serve_options *options)
{
    *protection = (thal_protection){0};
    const thal_tls_flags *http = &options->given.http_tls;
    const thal_tls_flags *grpc = &options->given.grpc_tls;
    thal_tls_options tls = {.handshake_timeout_ms =
                                THAL_MIN(options->http.idle_timeout_ms, HANDSHAKE_TIMEOUT_MS)};
    if (options->allow_http) {
        tls.protocol = "http/1.1";
        tls.flag_prefix = "--http";
        THAL_TRY(create_tls(http, http->on, tls, &protection->http_tls));
    }
    if (options->allow_grpc) {
        /* On Triton, even --grpc-use-ssl-mutual=false turns TLS on. */
        bool is_on = grpc->on || (grpc->mutual == 0 && is_set(grpc->certificate_file));
        tls.protocol = "h2";
        tls.flag_prefix = "--grpc";
        THAL_TRY(create_tls(grpc, is_on, tls, &protection->grpc_tls));
    }
    if (options->allow_metrics) {
        const thal_tls_flags *metrics = &options->given.metrics_tls;
        tls.protocol = "http/1.1";
        tls.flag_prefix = "--metrics";
        THAL_TRY(create_tls(metrics, metrics->on, tls, &protection->metrics_tls));
    }

    thal_flag_list http_rules = options->given.http_restrictions;
    thal_flag_list grpc_rules = options->given.grpc_restrictions;
    thal_auth_options auth = {
        .key_file = options->given.api_key_file,
        .restricted = {[THAL_PROTOCOL_HTTP] = {http_rules.items, http_rules.count},
                       [THAL_PROTOCOL_GRPC] = {grpc_rules.items, grpc_rules.count}},
    };
    return thal_auth_create(&auth, &protection->auth);
}

static bool check_reload(thal_status status, const char *what)
{
    bool reloaded = !status;
    thal_log_status(THAL_LOG_ERROR, thal_status_prefix(status, "the old %s stay in force", what));
    return reloaded;
}

bool thal_protection_reload(const thal_protection *protection)
{
    thal_tls *const ports[] = {protection->http_tls, protection->grpc_tls, protection->metrics_tls};
    bool reloaded = check_reload(thal_auth_reload(protection->auth), "API keys");
    for (size_t i = 0; i < THAL_COUNT(ports); i++)
        reloaded &= check_reload(thal_tls_reload(ports[i]), "certificates");
    return reloaded;
}

void thal_protection_deinit(thal_protection *protection)
{
    thal_tls_destroy(protection->http_tls);
    thal_tls_destroy(protection->grpc_tls);
    thal_tls_destroy(protection->metrics_tls);
    thal_auth_destroy(protection->auth);
}
