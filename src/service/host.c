/* The entries of the host table by which backends and ensembles call back into the service. */
#include "service/state.h"

#include "base/checked.h"
#include "model/host.h"

static thal_service *service_of(const thal_host *host)
{
    return THAL_CONTAINER(host, thal_service, runtime.host);
}

static thal_status infer(const thal_host *host, const thal_request_body *body, thal_request *parent,
                         thal_response_callback *callback, void *context,
                         thal_request **out_request)
{
    thal_request *request;
    THAL_TRY(thal_request_create_from(body, parent, &request));
    request->on_response = callback;
    request->context = context;
    thal_status status = thal_service_infer(service_of(host), request, THAL_INFER_STREAMING);
    if (!status && out_request)
        *out_request = request;
    else
        thal_request_release(request);
    return status;
}

static bool model_is_ready(const thal_host *host, const char *name, int64_t version)
{
    return thal_service_model_is_ready(service_of(host), name, version);
}

static thal_status model_load(const thal_host *host, const char *name, const char *config_json,
                              const thal_tensor *files, size_t file_count)
{
    return thal_service_load_model(service_of(host), name,
                                   &(thal_override){config_json, files, file_count});
}

static thal_status model_unload(const thal_host *host, const char *name, bool dependents)
{
    return thal_service_unload_model(service_of(host), name, dependents);
}

static void model_depends_on(thal_model *model, const char *name)
{
    thal_name_set_add(&model->callees, name);
}

void thal_service_fill_host(thal_host *host)
{
    *host = thal_host_table;
    host->infer = infer;
    host->model_depends_on = model_depends_on;
    host->model_is_ready = model_is_ready;
    host->model_load = model_load;
    host->model_unload = model_unload;
}
