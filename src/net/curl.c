#include "net/curl.h"

#include "os/installed.h"
#include "os/symbols.h"
#include "os/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define LIBRARY "libcurl.so.4"

/* libcurl is set up once for the whole process. Written only under `once`. */
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
static struct {
    pthread_once_t once;
    thal_curl calls;
    char problem[256];
    CURLcode start_code;
} loaded = {.once = PTHREAD_ONCE_INIT};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

static const char *bind_calls(void *library, thal_curl *curl)
{
#define ENTRY(name) THAL_SYMBOL("curl_" #name, curl->name)
    const thal_symbol symbols[] = {THAL_CURL_CALLS(ENTRY)};
#undef ENTRY
    return THAL_SYMBOLS_BIND(library, symbols) ? LIBRARY " lacks functions that libcurl has" : NULL;
}

static void load(void)
{
    void *library = thal_installed_open_library(LIBRARY);
    const char *problem = library ? bind_calls(library, &loaded.calls) : dlerror();
    if (problem)
        snprintf(loaded.problem, sizeof loaded.problem, "%s", problem);
    else
        loaded.start_code = loaded.calls.global_init(CURL_GLOBAL_DEFAULT);
}

thal_status thal_curl_load(const thal_curl **out_curl)
{
    *out_curl = NULL;
    pthread_once(&loaded.once, load);
    if (loaded.problem[0])
        return thal_fail(THAL_UNAVAILABLE,
                         "cannot load libcurl (%s); install it, as libcurl4 on Debian and Ubuntu, "
                         "or as libcurl with dnf or conda",
                         loaded.problem);
    if (loaded.start_code)
        return thal_fail(THAL_UNAVAILABLE,
                         "libcurl does not start (%s); check its TLS library's settings, such as "
                         "the file that OPENSSL_CONF names",
                         loaded.calls.easy_strerror(loaded.start_code));
    *out_curl = &loaded.calls;
    return THAL_OK;
}

/* The curl program reads these variables, but its library does not. */
static bool trust_environment(const thal_curl *curl, CURL *handle)
{
    const char *file = thal_system_variable("CURL_CA_BUNDLE");
    if (!file)
        file = thal_system_variable("SSL_CERT_FILE");
    const char *folder = thal_system_variable("SSL_CERT_DIR");
    return (!file || curl->easy_setopt(handle, CURLOPT_CAINFO, file) != CURLE_OUT_OF_MEMORY) &&
           (!folder || curl->easy_setopt(handle, CURLOPT_CAPATH, folder) != CURLE_OUT_OF_MEMORY);
}

static bool limit_protocols(const thal_curl *curl, CURL *handle)
{
    /* By number: older libraries have only this option, and newer headers deprecate its name. */
    const CURLoption protocols = (CURLoption)(CURLOPTTYPE_LONG + 181);
    return !curl->easy_setopt(handle, protocols, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
}

CURL *thal_curl_create_handle(const thal_curl *curl)
{
    CURL *handle = curl->easy_init();
    if (!handle)
        return NULL;
    if (limit_protocols(curl, handle) && trust_environment(curl, handle) &&
        !curl->easy_setopt(handle, CURLOPT_NOSIGNAL, 1L) &&
        !curl->easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 0L) &&
        !curl->easy_setopt(handle, CURLOPT_USERAGENT, "thalassa/" THAL_VERSION))
        return handle;
    curl->easy_cleanup(handle);
    return NULL;
}

bool thal_curl_is_distrust(CURLcode code)
{
    const CURLcode wrong_name_before_7_62 = (CURLcode)51;
    return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
           code == wrong_name_before_7_62;
}
