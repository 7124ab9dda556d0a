#include "service/operations.h"

#include "base/checked.h"
#include "service/readiness.h"

#include <inttypes.h>
#include <stdio.h>

thal_status thal_operation_server_live(thal_service *service, thal_pb request, thal_pb response)
{
    (void)service, (void)request;
    thal_pb_set_int(response, "live", true);
    return THAL_OK;
}

static void on_readiness(void *context, thal_status status, bool ready)
{
    thal_call *call = context;
    thal_pb_set_int(call->response, "ready", ready);
    thal_call_finish(call, status);
}

void thal_operation_server_ready(thal_call *call)
{
    thal_service *service = call->service;
    bool is_serving = atomic_load(&service->phase) == THAL_PHASE_SERVING;
    if (is_serving && service->options.strict_readiness)
        thal_readiness_ask(service, NULL, THAL_LATEST_VERSION, on_readiness, call);
    else
        on_readiness(call, THAL_OK, is_serving);
}

thal_status thal_operation_server_metadata(thal_service *service, thal_pb request, thal_pb response)
{
    static const char *const extensions[] = {
        "classification",
        "sequence",
        "model_repository",
        "model_repository(unload_dependents)",
        "schedule_policy",
        "model_configuration",
        "system_shared_memory",
        "cuda_shared_memory",
        "binary_tensor_data",
        "parameters",
        "statistics",
        "trace",
        "logging",
    };
    (void)request;
    thal_pb_set_string(response, "name", service->options.id);
    thal_pb_set_string(response, "version", THAL_VERSION);
    for (size_t i = 0; i < THAL_COUNT(extensions); i++)
        thal_pb_add_string(response, "extensions", extensions[i]);
    return THAL_OK;
}

static thal_status read_version(thal_pb request, int64_t *out_number)
{
    thal_view text = thal_pb_view(request, "version");
    return thal_service_parse_version(text.data, text.size, out_number);
}

static thal_status acquire(thal_service *service, thal_pb request, thal_version **out_version)
{
    int64_t number;
    THAL_TRY(read_version(request, &number));
    return thal_repository_acquire(service->repository, thal_pb_string(request, "name"), number,
                                   out_version);
}

void thal_operation_model_ready(thal_call *call)
{
    int64_t number;
    thal_status status = read_version(call->request, &number);
    if (status || atomic_load(&call->service->phase) >= THAL_PHASE_DRAINING)
        on_readiness(call, status, false);
    else
        thal_readiness_ask(call->service, thal_pb_string(call->request, "name"), number,
                           on_readiness, call);
}

static void describe_tensors(const thal_config *config, const thal_config_tensor *tensors,
                             size_t count, thal_pb metadata, const char *field)
{
    for (size_t i = 0; i < count; i++) {
        if (config->traits.is_table && tensors[i].optional)
            continue;
        thal_pb tensor = thal_pb_add_child(metadata, field);
        thal_pb_set_string(tensor, "name", tensors[i].name);
        thal_pb_set_string(tensor, "datatype", thal_datatype_name(tensors[i].datatype));
        if (config->max_batch_size)
            thal_pb_add_int(tensor, "shape", -1);
        for (uint32_t dim = 0; dim < tensors[i].rank; dim++)
            thal_pb_add_int(tensor, "shape", tensors[i].dims[dim]);
    }
}

static thal_status list_versions(thal_service *service, const char *name, int64_t only,
                                 thal_pb metadata)
{
    thal_version_list list;
    THAL_TRY(thal_repository_acquire_all(service->repository, name, &list));
    for (size_t i = 0; i < list.count; i++) {
        char text[24];
        snprintf(text, sizeof text, "%" PRId64, list.versions[i]->number);
        if (only == THAL_LATEST_VERSION || only == list.versions[i]->number)
            thal_pb_add_string(metadata, "versions", text);
    }
    thal_version_list_release(&list);
    return THAL_OK;
}

thal_status thal_operation_model_metadata(thal_service *service, thal_pb request, thal_pb response)
{
    thal_version *version;
    THAL_TRY(acquire(service, request, &version));
    const thal_config *config = version->config;
    thal_pb_set_string(response, "name", config->name);
    thal_pb_set_string(response, "platform",
                       config->platform[0] ? config->platform : config->backend);
    describe_tensors(config, config->inputs, config->input_count, response, "inputs");
    describe_tensors(config, config->outputs, config->output_count, response, "outputs");
    int64_t only = thal_pb_has(request, "version") ? version->number : THAL_LATEST_VERSION;
    thal_status status = list_versions(service, config->name, only, response);
    thal_pins_remove(&version->pins);
    return status;
}

thal_status thal_operation_model_config(thal_service *service, thal_pb request, thal_pb response)
{
    thal_version *version;
    THAL_TRY(acquire(service, request, &version));
    thal_pb_copy(thal_pb_mutable(response, "config"), version->config->message);
    thal_pins_remove(&version->pins);
    return THAL_OK;
}

static thal_status describe_statistics(thal_service *service, thal_pb request, thal_pb response)
{
    bool named = thal_pb_has(request, "name");
    if (named && thal_pb_has(request, "version")) {
        thal_version *version;
        THAL_TRY(acquire(service, request, &version));
        thal_stats_describe(version->stats, thal_pb_add_child(response, "model_stats"));
        thal_pins_remove(&version->pins);
        return THAL_OK;
    }
    thal_version_list list;
    THAL_TRY(thal_repository_acquire_all(service->repository,
                                         named ? thal_pb_string(request, "name") : NULL, &list));
    for (size_t i = 0; i < list.count; i++)
        thal_stats_describe(list.versions[i]->stats, thal_pb_add_child(response, "model_stats"));
    thal_version_list_release(&list);
    return THAL_OK;
}

thal_status thal_operation_recode_invalid(thal_status error)
{
    thal_status recoded = thal_fail(THAL_INVALID_ARG, "%s", thal_status_message(error));
    thal_status_free(error);
    return recoded;
}

thal_status thal_operation_model_statistics(thal_service *service, thal_pb request,
                                            thal_pb response)
{
    thal_status status = describe_statistics(service, request, response);
    bool unknown = status && thal_status_code(status) == THAL_NOT_FOUND;
    return unknown ? thal_operation_recode_invalid(status) : status;
}

thal_status thal_operation_repository_index(thal_service *service, thal_pb request,
                                            thal_pb response)
{
    if (thal_pb_has(request, "repository_name"))
        return thal_fail(THAL_UNSUPPORTED,
                         "the index covers all repositories; leave repository_name empty");
    thal_repository_index(service->repository, thal_pb_int(request, "ready"), response);
    return THAL_OK;
}
