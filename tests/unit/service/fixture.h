/* A service without ports. It has two identity models of two INT32s: "echo" and "cached". */
#ifndef THAL_SERVICE_FIXTURE_H
#define THAL_SERVICE_FIXTURE_H

#include "scratch_tree.h"

#include "base/clock.h"
#include "base/log.h"
#include "os/thread.h"
#include "service/service.h"

enum {
    BUDGET = 1 << 20
};

typedef struct fixture {
    void *folder;
    thal_service *service;
    bool stopped;
    thal_latch answered;
    thal_response *response;
} fixture;

#define ECHO_CONFIG                                                                                \
    "backend: 'identity' input { name: 'INPUT0' data_type: TYPE_INT32 dims: 2 } output { name: "   \
    "'OUTPUT0' data_type: TYPE_INT32 dims: 2 } "

static inline int fixture_setup(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f || scratch_create(&f->folder))
        return -1;
    scratch_write(f->folder, "echo/config.pbtxt", ECHO_CONFIG);
    scratch_write(f->folder, "echo/1/empty", "");
    scratch_write(f->folder, "cached/config.pbtxt", ECHO_CONFIG "response_cache { enable: true }");
    scratch_write(f->folder, "cached/1/empty", "");
    thal_service_options options = {
        .id = "test",
        .models = {.paths = (const char *const *)&f->folder, .path_count = 1, .thread_count = 1},
        .auto_complete = true,
        .byte_budget = BUDGET,
        .cache_size = 1 << 16,
        .allow_client_shm = true,
    };
    size_t failed_count = 0;
    thal_log_configure(&(thal_log_options){.errors = true});
    expect_ok(thal_service_create(&options, &f->service));
    expect_ok(thal_service_start(f->service, &failed_count));
    return (int)failed_count;
}

/* Fails if the test has left anything charged to the budget. */
static inline int fixture_teardown(void **state)
{
    fixture *f = *state;
    thal_response_destroy(f->response);
    if (!f->stopped)
        assert_true(thal_service_stop(f->service, THAL_NEVER));
    assert_int_equal(thal_service_budget(f->service)->used, 0);
    thal_service_destroy(f->service);
    int result = scratch_destroy(&f->folder);
    free(f);
    return result;
}

#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

/* Without `values`, the input has no data. */
static inline thal_request *create_request(const char *model, const int32_t values[2])
{
    static const int64_t shape[] = {2};
    thal_request *request = thal_request_create();
    thal_tensor *input = NULL;
    request->body.model_name = model;
    expect_ok(thal_request_add_input(request, "INPUT0", strlen("INPUT0"), &input));
    input->datatype = THAL_TYPE_INT32;
    input->rank = 1;
    input->shape = shape;
    if (values)
        memcpy(thal_tensor_allocate(input, 2 * sizeof *values), values, 2 * sizeof *values);
    return request;
}

static inline void keep_response(void *context, thal_response *response, bool final)
{
    fixture *f = context;
    f->response = response;
    if (final)
        thal_latch_count_down(&f->answered);
}

/* Takes the request, and returns its refusal or waits for f->response. */
static inline thal_status infer(fixture *f, thal_request *request, unsigned flags)
{
    thal_response_destroy(f->response);
    f->response = NULL;
    request->on_response = keep_response;
    request->context = f;
    thal_latch_init(&f->answered, 1);
    thal_status status = thal_service_infer(f->service, request, flags);
    if (!status)
        thal_latch_wait(&f->answered, THAL_NEVER);
    thal_latch_deinit(&f->answered);
    thal_request_release(request);
    return status;
}

static inline void expect_echo(const fixture *f, const int32_t values[2])
{
    expect_ok(f->response->body.error);
    assert_int_equal(f->response->body.output_count, 1);
    assert_int_equal(f->response->body.outputs[0].size, 2 * sizeof *values);
    assert_memory_equal(f->response->body.outputs[0].data, values, 2 * sizeof *values);
}

#endif
