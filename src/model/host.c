#include "model/host.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "model/discovery/library.h"
#include "model/files/kept_files.h"
#include "model/instance.h"
#include "model/model_settings.h"
#include "request/response.h"

static const thal_runtime *runtime_of(const thal_host *host)
{
    return THAL_CONTAINER(host, thal_runtime, host);
}

static thal_buffer *buffer_create(size_t size, void **out_data)
{
    thal_buffer *buffer = thal_buffer_create(size);
    *out_data = buffer ? buffer->bytes : NULL;
    return buffer;
}

static thal_status open_runtime(thal_model *model, const char *file_name, void **out_library)
{
    thal_library library;
    thal_status status =
        thal_library_open(model->runtime, model->config->backend, file_name, &library);
    *out_library = library.handle;
    return status;
}

static const thal_request_body *request_body(const thal_request *request)
{
    return &request->body;
}

static const thal_response_body *response_body(const thal_response *response)
{
    return &response->body;
}

static void respond(thal_request *request, const thal_response_body *body, bool final)
{
    thal_response *response = body ? thal_response_create_from(body) : NULL;
    if (response || final)
        thal_request_respond(request, response, final);
    else
        thal_request_cancel(request); /* Out of memory: end the stream rather than leave a gap. */
}

static void request_times(thal_request *request, uint64_t start_ns, uint64_t end_ns)
{
    thal_timing *timing = &request->timing;
    uint64_t now_ns = thal_now_ns();
    if (!start_ns && !end_ns) {
        timing->compute_start_ns = 0;
        return;
    }
    if (start_ns < timing->compute_start_ns || end_ns < start_ns || now_ns < end_ns)
        return;
    if (request->is_prefetched)
        timing->compute_start_ns = start_ns; /* Until then it counts as queued. */
    timing->input_end_ns = start_ns;
    timing->output_start_ns = end_ns;
    timing->compute_end_ns = now_ns;
}

static void instance_run_ahead(thal_instance *instance, uint32_t count)
{
    atomic_store_explicit(&instance->prefetch_limit, count, memory_order_relaxed);
}

static bool batch_is_series(const thal_batch *batch)
{
    return batch->is_prefetched;
}

static void request_reschedule(thal_request *request)
{
    request->rescheduled = true;
}

static thal_status metric_create(const thal_host *host, const thal_metric_spec *spec,
                                 thal_metric **out_metric)
{
    return thal_metric_create(runtime_of(host)->metrics, spec, out_metric);
}

static thal_timer *timer_create_for(const thal_host *host, thal_callback *callback, void *context)
{
    return thal_timer_create(runtime_of(host)->timers, callback, context);
}

static void timer_start(thal_timer *timer, uint64_t delay_ns)
{
    thal_timer_set(timer, thal_deadline(thal_now_ns(), delay_ns, 1));
}

static void timer_stop(thal_timer *timer)
{
    thal_timer_set(timer, THAL_NEVER);
}

static thal_watch *watch_create(const thal_host *host, int fd, thal_callback *callback,
                                void *context)
{
    return thal_watch_create(runtime_of(host)->watches, fd, callback, context);
}

const thal_host thal_host_table = {
    .size = sizeof(thal_host),
    .fail = thal_fail,
    .status_code = thal_status_code,
    .status_message = thal_status_message,
    .status_free = thal_status_free,
    .log = thal_log,
    .buffer_create = buffer_create,
    .buffer_wrap = thal_buffer_wrap,
    .buffer_retain = thal_buffer_retain,
    .buffer_release = thal_buffer_release,
    .model_info = thal_model_get_info,
    .model_parameter = thal_model_parameter,
    .model_setting = thal_model_setting,
    .model_config_json = thal_model_config_json,
    .backend_setting = thal_model_backend_setting,
    .model_amend_config = thal_model_amend_config,
    .open_runtime = open_runtime,
    .batch_output = thal_batch_add_output,
    .batch_finish = thal_batch_finish,
    .request_body = request_body,
    .respond = respond,
    .is_cancelled = thal_request_is_cancelled,
    .is_congested = thal_request_is_congested,
    .request_watch = thal_request_watch,
    .instance_health = thal_instance_set_health,
    .cancel = thal_request_cancel,
    .request_retain = thal_request_retain,
    .request_release = thal_request_release,
    .response_body = response_body,
    .response_destroy = thal_response_destroy,
    .metric_create = metric_create,
    .metric_add = thal_metric_add,
    .metric_set = thal_metric_set,
    .metric_value = thal_metric_value,
    .metric_destroy = thal_metric_destroy,
    .timer_create = timer_create_for,
    .timer_start = timer_start,
    .timer_stop = timer_stop,
    .timer_destroy = thal_timer_destroy,
    .watch_create = watch_create,
    .watch_writable = thal_watch_writable,
    .watch_destroy = thal_watch_destroy,
    .turn_begin = thal_turn_begin,
    .turn_end = thal_turn_end,
    .model_instance = thal_model_planned_instance,
    .model_decline_gpu = thal_model_decline_gpu,
    .model_keep_library = thal_model_keep_library,
    .backend_setting_key = thal_model_backend_setting_key,
    .request_times = request_times,
    .instance_run_ahead = instance_run_ahead,
    .batch_is_series = batch_is_series,
    .request_reschedule = request_reschedule,
    .watch_move_here = thal_watch_move_here,
    .batch_is_slow_to_answer = thal_batch_is_slow_to_answer,
};
