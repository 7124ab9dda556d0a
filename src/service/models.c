/* Finds the model and version that a client names. */
#include "service/state.h"

#include "base/checked.h"

thal_status thal_service_read_config(thal_service *service, const char *model_name,
                                     int64_t model_version,
                                     thal_status (*read)(void *context, const thal_config *config),
                                     void *context)
{
    thal_version *version;
    THAL_TRY(thal_repository_acquire(service->repository, model_name, model_version, &version));
    thal_status status = read(context, version->config);
    thal_pins_remove(&version->pins);
    return status;
}

thal_status thal_service_parse_version(const char *text, size_t size, int64_t *out_version)
{
    uint64_t number = 0;
    if (size && (!thal_parse_u64(text, size, &number) || number > INT64_MAX))
        return thal_fail(THAL_INVALID_ARG,
                         "invalid model version '%.*s'; give a number, or none for the latest",
                         (int)THAL_MIN(size, 64), text);
    *out_version = size ? (int64_t)number : THAL_LATEST_VERSION;
    return THAL_OK;
}
