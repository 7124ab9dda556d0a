#include "net/openssl.h"

#include "base/checked.h"
#include "base/file.h"

#include <dlfcn.h>

#define LIBRARY "libssl.so.3"

/* The one installed with the server comes before the system's. */
static void *open_library(void)
{
    thal_arena arena = {0};
    const char *paths[] = {thal_path_in_prefix(&arena, "lib/" LIBRARY),
                           THAL_BUILD_LIBRARY_DIRECTORY "/" LIBRARY, LIBRARY};
    void *library = NULL;
    for (size_t i = 0; i < THAL_COUNT(paths) && !library; i++)
        library = paths[i] ? dlopen(paths[i], RTLD_NOW | RTLD_LOCAL) : NULL;
    thal_arena_deinit(&arena);
    return library;
}

thal_status thal_openssl_open(thal_openssl *out_api)
{
#define ENTRY(name) {#name, (void **)&out_api->name},
    const struct {
        const char *name;
        void **address;
    } entries[] = {THAL_OPENSSL_FUNCTIONS(ENTRY)};
#undef ENTRY
    void *library = open_library();
    bool complete = library != NULL;
    for (size_t i = 0; i < THAL_COUNT(entries) && complete; i++) {
        *entries[i].address = dlsym(library, entries[i].name);
        complete = *entries[i].address != NULL;
    }
    if (!complete)
        return thal_fail(THAL_UNAVAILABLE, "TLS needs OpenSSL 3 (%s); install it", dlerror());
    return THAL_OK;
}

const char *thal_openssl_take_reason(const thal_openssl *api)
{
    const char *reason = api->ERR_reason_error_string(api->ERR_peek_error());
    api->ERR_clear_error();
    return reason ? reason : "no reason given";
}
