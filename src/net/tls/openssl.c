#include "net/tls/openssl.h"

#include "base/checked.h"
#include "os/installed.h"

#include <dlfcn.h>

#define LIBRARY "libssl.so.3"

thal_status thal_openssl_open(thal_openssl *out_api)
{
#define ENTRY(name) {#name, (void **)&out_api->name},
    const struct {
        const char *name;
        void **address;
    } entries[] = {THAL_OPENSSL_FUNCTIONS(ENTRY)};
#undef ENTRY
    void *library = thal_installed_open_library(LIBRARY);
    bool complete = library != NULL;
    for (size_t i = 0; i < THAL_COUNT(entries) && complete; i++) {
        *entries[i].address = dlsym(library, entries[i].name);
        complete = *entries[i].address != NULL;
    }
    if (!complete)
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
