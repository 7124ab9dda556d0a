/* decode -> submit -> (the model) -> encode -> answer. A small request takes every step on its
 * loop. A step that would hold up the loop's other connections runs in the compute pool. */
#include "api/kserve/handlers.h"

#include "api/http/accept_encoding.h"
#include "api/http/submit.h"
#include "api/kserve/codec.h"
#include "base/checked.h"
#include "base/offload.h"
#include "request/retry.h"

#include <inttypes.h>

#define JSON_SIZE_HEADER "Inference-Header-Content-Length"
#define SIZE_ADVICE "raise --http-max-input-size, or send tensors as uncompressed binary data"

enum {
    TENSOR_ALIGNMENT = 16,
};

typedef struct infer_state {
    thal_coding request_coding;
    thal_coding reply_coding;
    uint64_t json_size; /* Of the request, if it has the header. */
    thal_kserve_reply_form form;
    thal_response *response;
    uv_buf_t *pieces;
    size_t piece_count;
    size_t reply_json_size; /* 0 unless binary outputs follow. */
} infer_state;

static infer_state *state_of(thal_http_job *job)
{
    return (infer_state *)job->state;
}

static size_t aligning_lead(thal_http_job *job)
{
    return (size_t)(-state_of(job)->json_size % TENSOR_ALIGNMENT);
}

static thal_status plan_body(thal_http_job *job, thal_body_plan *plan)
{
    infer_state *self = state_of(job);
    thal_view coding = job->headers.content_encoding;
    if (coding.size && !thal_coding_parse(coding, &self->request_coding))
        return thal_fail(THAL_UNSUPPORTED,
                         "Content-Encoding '%.*s' is not supported; use gzip or deflate",
                         THAL_VIEW(coding));
    self->reply_coding = thal_http_choose_coding(job->headers.accept_encoding);

    thal_view size = job->headers.json_size;
    if (size.data && !thal_parse_u64(size.data, size.size, &self->json_size))
        return thal_fail(THAL_INVALID_ARG,
                         JSON_SIZE_HEADER " is '%.*s'; give the byte count of the body's JSON part",
                         THAL_VIEW(size));
    if (self->json_size > plan->limit)
        return thal_fail(THAL_INVALID_ARG,
                         "the request's JSON of %" PRIu64 " bytes exceeds the maximum allowed size "
                         "of %zu; " SIZE_ADVICE,
                         self->json_size, plan->limit);
    plan->limit_advice = SIZE_ADVICE;
    plan->padding = THAL_BODY_PADDING;
    if (self->json_size && self->request_coding == THAL_CODING_IDENTITY) {
        plan->limit = SIZE_MAX;
        plan->lead = aligning_lead(job);
    }
    return THAL_OK;
}

static bool is_raw(thal_http_job *job)
{
    return job->headers.json_size.data && !state_of(job)->json_size;
}

static size_t json_size_of(thal_http_job *job)
{
    return job->headers.json_size.data ? (size_t)state_of(job)->json_size : job->body.size;
}

static thal_status inflate_body(thal_http_job *job)
{
    thal_inflate_options options = {.coding = state_of(job)->request_coding,
                                    .limit = job->server->options.max_input_size,
                                    .lead = aligning_lead(job),
                                    .padding = THAL_BODY_PADDING,
                                    .budget = thal_service_budget(job->server->service)};
    thal_inflated inflated;
    thal_status status = thal_inflate(job->body.bytes, job->body.size, &options, &inflated);
    thal_http_job_drop_body(job);
    job->body = (thal_exchange_body){inflated.buffer, inflated.bytes, inflated.size};
    if (!inflated.too_large)
        return thal_status_prefix(status, "cannot decompress the request body");
    thal_status_free(status);
    return thal_fail(THAL_INVALID_ARG,
                     "the decompressed request body exceeds the maximum allowed size of %zu "
                     "bytes; " SIZE_ADVICE,
                     options.limit);
}

static thal_status decode_raw(thal_http_job *job)
{
    thal_tensor *input;
    THAL_TRY(thal_request_add_input(job->request, "", 0, &input));
    input->data = job->body.bytes;
    input->size = job->body.size;
    input->buffer = job->body.buffer;
    thal_buffer_retain(input->buffer);
    state_of(job)->form.binary_by_default = true;
    return THAL_OK;
}

static thal_status decode_json(thal_http_job *job)
{
    thal_kserve_body body = {job->body.buffer, job->body.bytes, job->body.size, json_size_of(job)};
    return thal_kserve_decode_infer(&body, thal_service_budget(job->server->service), job->request,
                                    &state_of(job)->form);
}

static thal_status decode(thal_http_job *job)
{
    if (state_of(job)->request_coding != THAL_CODING_IDENTITY)
        THAL_TRY(inflate_body(job));
    return is_raw(job) ? decode_raw(job) : decode_json(job);
}

static thal_status compress_reply(thal_http_job *job)
{
    infer_state *self = state_of(job);
    thal_text compressed = {0};
    thal_status status =
        thal_deflate(self->reply_coding, self->pieces + 1, self->piece_count - 1, &compressed);
    thal_text_deinit(&job->text);
    job->text = compressed;
    self->pieces[1] = (uv_buf_t){.base = compressed.data, .len = compressed.size};
    self->piece_count = 2;
    return status;
}

static thal_status encode(thal_http_job *job)
{
    infer_state *self = state_of(job);
    thal_kserve_reply reply = {0};
    thal_status status = thal_kserve_encode_infer(self->response, self->form, &reply);
    job->text = reply.json;
    THAL_TRY(status);
    self->reply_json_size = reply.binary_count ? reply.json.size : 0;
    self->piece_count = 2 + reply.binary_count;
    self->pieces = THAL_ARENA_NEW(&self->response->arena, uv_buf_t, self->piece_count);
    if (!self->pieces)
        return thal_fail_memory();
    self->pieces[1] = (uv_buf_t){.base = reply.json.data, .len = reply.json.size};
    for (size_t i = 0; i < reply.binary_count; i++) {
        const thal_tensor *output = reply.binary[i];
        self->pieces[2 + i] = (uv_buf_t){.base = (char *)output->data, .len = output->size};
    }
    return self->reply_coding == THAL_CODING_IDENTITY ? THAL_OK : compress_reply(job);
}

static void answer(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    infer_state *self = state_of(job);
    thal_exchange *exchange = job->exchange;
    if (job->status) {
        thal_http_job_fail(job, thal_retry_vet(job->request, job->status));
        return;
    }
    thal_exchange_add_header(exchange, "Content-Type",
                             self->reply_json_size ? "application/octet-stream"
                                                   : "application/json");
    if (self->reply_json_size)
        thal_exchange_add_header_number(exchange, JSON_SIZE_HEADER, self->reply_json_size);
    if (self->reply_coding != THAL_CODING_IDENTITY)
        thal_exchange_add_header(exchange, "Content-Encoding",
                                 thal_coding_name(self->reply_coding));
    thal_exchange_reply(exchange, 200, self->pieces, self->piece_count,
                        job->text.size - job->text_charged);
}

static void encode_on_loop(thal_task *task)
{
    thal_http_job_of(task)->status = encode(thal_http_job_of(task));
    answer(task);
}

static size_t encoding_work(thal_http_job *job)
{
    infer_state *self = state_of(job);
    const thal_response_body *body = &self->response->body;
    if (self->reply_coding == THAL_CODING_IDENTITY)
        return thal_kserve_json_output_size(self->response, self->form);
    size_t size = 0;
    for (size_t i = 0; i < body->output_count; i++)
        size += body->outputs[i].size;
    return size;
}

/* Checks the budget again, since it may have filled while the job waited for the pool, and JSON is
 * several times its tensors. The text is charged here, so that the pool's next job counts it. */
static void encode_in_pool(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    thal_response *response = state_of(job)->response;
    thal_response_shed(response, thal_service_budget(job->server->service), encoding_work(job));
    job->status = response->body.error ? thal_status_clone(response->body.error) : encode(job);
    thal_http_job_charge_text(job, job->text.size);
    thal_http_job_post(job, answer);
}

static void on_response(void *context, thal_response *response, bool final)
{
    (void) final;
    thal_http_job *job = context;
    state_of(job)->response = response;
    if (!response)
        thal_http_job_fail_later(job, thal_retry_vet(job->request, thal_fail_memory()));
    else if (response->body.error)
        thal_http_job_fail_later(job, thal_status_clone(response->body.error));
    else if (thal_should_offload(THAL_WORK_TEXT, encoding_work(job)))
        thal_http_job_offload(job, encode_in_pool);
    else
        thal_http_job_post(job, encode_on_loop);
}

static void start(thal_http_job *job)
{
    /* A compressed body of any size may inflate to a large one. */
    bool compressed = state_of(job)->request_coding != THAL_CODING_IDENTITY;
    job->submission = (thal_http_submission){decode, on_response, is_raw(job) ? THAL_INFER_RAW : 0};
    thal_http_submit(job, compressed ? SIZE_MAX : json_size_of(job));
}

static void finish(thal_http_job *job)
{
    thal_response_destroy(state_of(job)->response);
}

const thal_http_handler thal_kserve_infer = {sizeof(infer_state), plan_body, start, finish};
