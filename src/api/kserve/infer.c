/* decode -> submit -> (the model) -> encode -> answer. A small request takes every step on its
 * loop. A step that would hold up the loop's other connections runs in the compute pool. */
#include "api/kserve/infer.h"

#include "api/http/submit.h"
#include "base/checked.h"
#include "base/offload.h"

#include <inttypes.h>

#define JSON_SIZE_HEADER "Inference-Header-Content-Length"
#define SIZE_ADVICE "raise --http-max-input-size, or send tensors as uncompressed binary data"

enum {
    TENSOR_ALIGNMENT = 16,
    FULL_QUALITY = 1000,
};

/* Reads "q=0.5" in thousandths. Nothing at all is full quality, and nonsense is 0. */
static unsigned read_quality(thal_view text)
{
    if (!text.size)
        return FULL_QUALITY;
    if (!thal_view_is_any_case(thal_http1_split(&text, '='), "q"))
        return 0;
    thal_view whole = thal_http1_split(&text, '.');
    if (thal_view_is(whole, "1"))
        return FULL_QUALITY;
    uint64_t fraction;
    size_t digits = THAL_MIN(text.size, 3);
    if (!thal_view_is(whole, "0") || !thal_parse_u64(text.data, digits, &fraction))
        return 0;
    for (; digits < 3; digits++)
        fraction *= 10;
    return (unsigned)fraction;
}

/* The first of the best. */
static thal_coding choose_coding(thal_view accepted)
{
    thal_coding best = THAL_CODING_IDENTITY;
    unsigned best_quality = 0;
    while (accepted.size) {
        thal_view item = thal_http1_split(&accepted, ',');
        thal_view name = thal_http1_split(&item, ';');
        unsigned quality = read_quality(item);
        if (quality > best_quality && thal_coding_parse(name.data, name.size, &best))
            best_quality = quality;
    }
    return best;
}

static size_t aligning_lead(const thal_http_job *job)
{
    return (size_t)(-job->json_size % TENSOR_ALIGNMENT);
}

thal_status thal_http_plan_infer(thal_http_job *job, thal_body_plan *plan)
{
    thal_view coding = job->headers.content_encoding;
    if (coding.size && !thal_coding_parse(coding.data, coding.size, &job->request_coding))
        return thal_fail(THAL_UNSUPPORTED,
                         "Content-Encoding '%.*s' is not supported; use gzip or deflate",
                         THAL_VIEW(coding));
    job->reply_coding = choose_coding(job->headers.accept_encoding);

    thal_view size = job->headers.json_size;
    if (size.data && !thal_parse_u64(size.data, size.size, &job->json_size))
        return thal_fail(THAL_INVALID_ARG,
                         JSON_SIZE_HEADER " is '%.*s'; give the byte count of the body's JSON part",
                         THAL_VIEW(size));
    if (job->json_size > plan->limit)
        return thal_fail(THAL_INVALID_ARG,
                         "the request's JSON of %" PRIu64 " bytes exceeds the maximum allowed size "
                         "of %zu; " SIZE_ADVICE,
                         job->json_size, plan->limit);
    plan->limit_advice = SIZE_ADVICE;
    plan->padding = THAL_BODY_PADDING;
    if (job->json_size && job->request_coding == THAL_CODING_IDENTITY) {
        plan->limit = SIZE_MAX;
        plan->lead = aligning_lead(job);
    }
    return THAL_OK;
}

static bool is_raw(const thal_http_job *job)
{
    return job->headers.json_size.data && !job->json_size;
}

static size_t json_size_of(const thal_http_job *job)
{
    return job->headers.json_size.data ? (size_t)job->json_size : job->body.size;
}

static thal_status inflate_body(thal_http_job *job)
{
    thal_inflate_options options = {.coding = job->request_coding,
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
    job->form.binary_by_default = true;
    return THAL_OK;
}

static thal_status decode_json(thal_http_job *job)
{
    thal_http_body body = {job->body.buffer, job->body.bytes, job->body.size, json_size_of(job)};
    if (body.json_size > body.size)
        return thal_fail(THAL_INVALID_ARG,
                         JSON_SIZE_HEADER " is %zu, but the whole body has only %zu bytes; give "
                                          "the byte count of its JSON part",
                         body.json_size, body.size);
    if (!body.size)
        return thal_fail(THAL_INVALID_ARG,
                         "the request body is empty; send JSON such as {\"inputs\":[{\"name\":"
                         "\"x\",\"datatype\":\"FP32\",\"shape\":[1],\"data\":[0.5]}]}");
    return thal_http_decode_infer(&body, thal_service_budget(job->server->service), job->request,
                                  &job->form);
}

static thal_status decode(thal_http_job *job)
{
    if (job->request_coding != THAL_CODING_IDENTITY)
        THAL_TRY(inflate_body(job));
    return is_raw(job) ? decode_raw(job) : decode_json(job);
}

static thal_status compress_reply(thal_http_job *job)
{
    thal_text compressed = {0};
    thal_status status =
        thal_deflate(job->reply_coding, job->pieces + 1, job->piece_count - 1, &compressed);
    thal_text_deinit(&job->text);
    job->text = compressed;
    job->pieces[1] = (uv_buf_t){.base = compressed.data, .len = compressed.size};
    job->piece_count = 2;
    return status;
}

static thal_status encode(thal_http_job *job)
{
    thal_http_reply reply = {0};
    thal_status status = thal_http_encode_infer(job->response, job->form, &reply);
    job->text = reply.json;
    THAL_TRY(status);
    job->reply_json_size = reply.binary_count ? reply.json.size : 0;
    job->piece_count = 2 + reply.binary_count;
    job->pieces = THAL_ARENA_NEW(&job->response->arena, uv_buf_t, job->piece_count);
    if (!job->pieces)
        return thal_fail_memory();
    job->pieces[1] = (uv_buf_t){.base = reply.json.data, .len = reply.json.size};
    for (size_t i = 0; i < reply.binary_count; i++) {
        const thal_tensor *output = reply.binary[i];
        job->pieces[2 + i] = (uv_buf_t){.base = (char *)output->data, .len = output->size};
    }
    return job->reply_coding == THAL_CODING_IDENTITY ? THAL_OK : compress_reply(job);
}

static void answer(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    thal_exchange *exchange = job->exchange;
    if (job->status) {
        thal_http_job_fail(job, job->status);
        return;
    }
    thal_exchange_add_header(exchange, "Content-Type",
                             job->reply_json_size ? "application/octet-stream"
                                                  : "application/json");
    if (job->reply_json_size)
        thal_exchange_add_header_number(exchange, JSON_SIZE_HEADER, job->reply_json_size);
    if (job->reply_coding != THAL_CODING_IDENTITY)
        thal_exchange_add_header(exchange, "Content-Encoding", thal_coding_name(job->reply_coding));
    thal_exchange_reply(exchange, 200, job->pieces, job->piece_count,
                        job->text.size - job->text_charged);
}

static void encode_on_loop(thal_task *task)
{
    thal_http_job_of(task)->status = encode(thal_http_job_of(task));
    answer(task);
}

static size_t encoding_work(const thal_http_job *job)
{
    const thal_response_body *body = &job->response->body;
    if (job->reply_coding == THAL_CODING_IDENTITY)
        return thal_http_json_output_size(job->response, job->form);
    size_t size = 0;
    for (size_t i = 0; i < body->output_count; i++)
        size += body->outputs[i].size;
    return size;
}

/* The text is several times the tensors, and the budget may have filled while they waited here.
 * The account is settled at once, since the next answer is judged before the loop sees this one. */
static void encode_in_pool(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    thal_response *response = job->response;
    thal_response_shed(response, thal_service_budget(job->server->service), encoding_work(job));
    job->status = response->body.error ? thal_status_clone(response->body.error) : encode(job);
    thal_http_job_charge_text(job, job->text.size);
    thal_http_job_post(job, answer);
}

static void on_response(void *context, thal_response *response, bool final)
{
    (void) final;
    thal_http_job *job = context;
    job->response = response;
    if (!response)
        thal_http_job_fail_later(job, thal_fail_memory());
    else if (response->body.error)
        thal_http_job_fail_later(job, thal_status_clone(response->body.error));
    else if (thal_should_offload(THAL_WORK_TEXT, encoding_work(job)))
        thal_http_job_offload(job, encode_in_pool);
    else
        thal_http_job_post(job, encode_on_loop);
}

void thal_http_start_infer(thal_http_job *job)
{
    /* However small a compressed body is, there is no telling what it inflates to. */
    bool compressed = job->request_coding != THAL_CODING_IDENTITY;
    job->submission = (thal_http_submission){decode, on_response, is_raw(job) ? THAL_INFER_RAW : 0};
    thal_http_submit(job, compressed ? SIZE_MAX : json_size_of(job));
}
