#include "api/http/console.h"

/* Trusted Types make the browser refuse every way of turning a string into markup. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const char page_name[] = "index.html";
static const char openapi_name[] = "openapi.json";

static const thal_console_file *find_file(thal_view name)
{
    for (const thal_console_file *file = thal_console_files; file->name; file++) {
        if (thal_view_is(name, file->name))
            return file;
    }
    return NULL;
}

static void send_file(thal_http_job *job, const thal_console_file *file)
{
    thal_exchange *exchange = job->exchange;
    thal_exchange_add_header(exchange, "Content-Type", file->content_type);
    thal_exchange_add_header(exchange, "Content-Security-Policy", policy);
    thal_exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
    thal_exchange_add_header(exchange, "Cache-Control", "no-cache");
    uv_buf_t pieces[2] = {[1] = {.base = (char *)file->bytes, .len = file->size}};
    thal_exchange_reply(exchange, 200, pieces, THAL_COUNT(pieces), 0);
}

static void start_console(thal_http_job *job)
{
    thal_view name = job->name;
    /* These two have routes of their own. */
    bool is_elsewhere = thal_view_is(name, page_name) || thal_view_is(name, openapi_name);
    if (!name.size)
        name = thal_view_of(page_name);
    const thal_console_file *file = is_elsewhere ? NULL : find_file(name);
    if (file)
        send_file(job, file);
    else
        thal_http_job_fail(job, thal_fail(THAL_NOT_FOUND,
                                          "Not Found: the console has no file '%.*s'; it is at /",
                                          THAL_VIEW(name)));
}

static void start_openapi(thal_http_job *job)
{
    send_file(job, find_file(thal_view_of(openapi_name)));
}

const thal_http_handler thal_http_console = {.start = start_console};
const thal_http_handler thal_http_openapi = {.start = start_openapi};
