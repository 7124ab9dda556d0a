/* Turns what goes wrong with the model file or a library into a status. */
#include "forest.h"

#include <string.h>

thal_status fil_fail_memory(const fil_forest *self)
{
    return self->host->fail(THAL_UNAVAILABLE, "the server is out of memory");
}

thal_status fil_fail_file(const fil_forest *self, const char *problem)
{
    return self->host->fail(THAL_INVALID_ARG, "'%s' %s", self->host->model_info(self->model)->path,
                            problem);
}

thal_status fil_fail_truncated(const fil_forest *self)
{
    return fil_fail_file(self,
                         "is truncated: it ends before the model does; copy or save it again");
}

thal_status fil_parse_json(const fil_forest *self, thal_arena *arena, const char *text, size_t size,
                           const thal_json **out_root)
{
    thal_status broken = thal_json_parse(arena, text, size, out_root);
    if (!broken)
        return THAL_OK;
    thal_status status = self->host->fail(
        THAL_INVALID_ARG, "'%s' has a damaged description of its columns (%s); save it again",
        self->host->model_info(self->model)->path, thal_status_message(broken));
    thal_status_free(broken);
    return status;
}

void fil_ignore_log(const char *message)
{
    (void)message;
}

thal_status fil_bind(const fil_forest *self, const thal_symbol *symbols, size_t count)
{
    const char *name = thal_symbols_bind(self->library, symbols, count);
    if (!name)
        return THAL_OK;
    return self->host->fail(THAL_UNAVAILABLE,
                            "the library that was opened as %s has no %s, so it is another one or "
                            "too old; upgrade it, or see `thalassa backends`",
                            self->engine->library_name, name);
}

/* The first line says what is wrong; a stack trace follows it. */
thal_status fil_check_xgboost(const fil_forest *self, int result)
{
    if (result == 0)
        return THAL_OK;
    const char *message = self->xgboost.XGBGetLastError();
    thal_code code = strstr(message, "contains `inf`") ? THAL_INVALID_ARG : THAL_INTERNAL;
    return self->host->fail(code, "XGBoost error: %.*s", (int)strcspn(message, "\n"), message);
}
