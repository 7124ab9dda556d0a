#include "net/tls/openssl.h"

#include "os/installed.h"
#include "os/symbols.h"

#include <dlfcn.h>

#define LIBRARY "libssl.so.3"

thal_status thal_openssl_open(thal_openssl *out_api)
{
#define ENTRY(name) THAL_SYMBOL(#name, out_api->name)
    const thal_symbol symbols[] = {THAL_OPENSSL_FUNCTIONS(ENTRY)};
#undef ENTRY
    void *library = thal_installed_open_library(LIBRARY);
    if (!library || THAL_SYMBOLS_BIND(library, symbols))
        return thal_fail(THAL_UNAVAILABLE, "TLS and S3 keys need OpenSSL 3 (%s); install it",
                         dlerror());
    return THAL_OK;
}

const char *thal_openssl_take_reason(const thal_openssl *api)
{
    const char *reason = api->ERR_reason_error_string(api->ERR_peek_error());
    api->ERR_clear_error();
    return reason ? reason : "no reason given";
}
