/* Small INT32 tensors written as text, a digit to an element: "12 34" has two rows of two. */
#ifndef THAL_TEST_DIGITS_H
#define THAL_TEST_DIGITS_H

#include "base/text.h"
#include "expect.h"
#include "request/response.h"

static inline void keep_response(void *context, thal_response *response, bool final)
{
    (void) final;
    *(thal_response **)context = response;
}

/* A request whose one input, "x", holds the digits. Its answer will go to *out_response. */
static inline thal_request *digits_request(const char *digits, thal_response **out_response)
{
    int64_t shape[] = {1, (int64_t)strcspn(digits, " ")};
    for (const char *at = digits; *at; at++)
        shape[0] += *at == ' ';
    thal_tensor input = {.name = "x", .datatype = THAL_TYPE_INT32, .rank = 2, .shape = shape};
    int32_t *next = thal_tensor_allocate(&input, (size_t)(shape[0] * shape[1]) * sizeof *next);
    for (; *digits; digits++) {
        if (*digits != ' ')
            *next++ = *digits - '0';
    }
    thal_request *request;
    thal_request_body body = {.model_name = "m", .inputs = &input, .input_count = 1};
    expect_ok(thal_request_create_from(&body, NULL, &request));
    thal_buffer_release(input.buffer);
    request->rows = (uint32_t)shape[0];
    request->on_response = keep_response;
    request->context = out_response;
    return request;
}

static inline void digits_add(thal_text *text, const thal_tensor *tensor)
{
    size_t count = tensor->size / sizeof(int32_t);
    size_t width = tensor->rank == 2 ? (size_t)tensor->shape[1] : count;
    for (size_t i = 0; i < count; i++)
        thal_text_printf(text, "%s%d", i && i % width == 0 ? " " : "",
                         ((const int32_t *)tensor->data)[i]);
}

/* Checks the response's first output, and destroys it. */
static inline void expect_digits(thal_response *response, const char *digits)
{
    expect_ok(response->body.error);
    thal_text text = {0};
    digits_add(&text, &response->body.outputs[0]);
    assert_string_equal(thal_text_string(&text), digits);
    thal_text_deinit(&text);
    expect_ok(thal_tensor_check(&response->body.outputs[0], "output"));
    thal_response_destroy(response);
}

/* The same for a response that is an error. */
static inline void expect_error(thal_response *response, thal_code code, const char *part)
{
    expect_failure(thal_status_clone(response->body.error), code, part);
    thal_response_destroy(response);
}

#endif
