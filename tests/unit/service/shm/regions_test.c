/* Regions as clients use them: through the service's operations, and in requests. */
#include "service/fixture.h"

#include "base/offload.h"
#include "request/placement.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static const int32_t contents[] = {10, 20, 30, 40, 0, 0};

/* The name of this process's shared memory object. */
typedef struct object_name {
    char text[64];
} object_name;

static object_name key(void)
{
    object_name name;
    snprintf(name.text, sizeof name.text, "/thalassa-regions-test-%d", (int)getpid());
    return name;
}

static int open_object(int flags)
{
    return shm_open(key().text, O_RDWR | flags, 0600);
}

static int setup(void **state)
{
    int descriptor = open_object(O_CREAT | O_EXCL);
    assert_int_equal(write(descriptor, contents, sizeof contents), sizeof contents);
    close(descriptor);
    return fixture_setup(state);
}

static int teardown(void **state)
{
    shm_unlink(key().text);
    return fixture_teardown(state);
}

#define REGION_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

/* `region_key` is NULL for any method but registering. */
static thal_status call(const fixture *f, const char *method, const char *name,
                        const char *region_key, int64_t offset, int64_t size)
{
    thal_call self;
    thal_call_init(&self, f->service, thal_service_operation(method));
    thal_pb_set_string(self.request, "name", name);
    if (region_key) {
        thal_pb_set_string(self.request, "key", region_key);
        thal_pb_set_int(self.request, "offset", offset);
        thal_pb_set_int(self.request, "byte_size", size);
    }
    thal_service_call_blocking(&self);
    thal_status status = thal_status_clone(self.status);
    thal_call_deinit(&self);
    return status;
}

#define REGISTER(f, ...) call(f, "SystemSharedMemoryRegister", __VA_ARGS__)
#define UNREGISTER(f, name) call(f, "SystemSharedMemoryUnregister", name, NULL, 0, 0)
#define STATUS(f, name) call(f, "SystemSharedMemoryStatus", name, NULL, 0, 0)

static void place(thal_request *request, bool is_output, uint64_t offset, uint64_t size)
{
    thal_wanted_output *output;
    if (is_output)
        expect_ok(thal_request_add_output(request, "OUTPUT0", strlen("OUTPUT0"), &output));
    thal_placement_fields fields = {.region = "r",
                                    .region_size = 1,
                                    .has_size = true,
                                    .has_offset = true,
                                    .size = size,
                                    .offset = offset};
    expect_ok(thal_request_place(request, is_output, &fields));
}

static thal_request *with_input_at(uint64_t offset, uint64_t size)
{
    thal_request *request = create_request("echo", NULL);
    place(request, false, offset, size);
    return request;
}

static void a_name_is_taken_until_it_is_unregistered(void **state)
{
    expect_ok(REGISTER(*state, "b", key().text, 0, 8));
    expect_ok(REGISTER(*state, "a", key().text, 8, 8));
    expect_failure(REGISTER(*state, "b", key().text, 0, 8), THAL_ALREADY_EXISTS, "'b' already");
    expect_ok(UNREGISTER(*state, "b"));
    expect_failure(STATUS(*state, "b"), THAL_NOT_FOUND, "'b'");
    expect_ok(STATUS(*state, "a"));
    expect_ok(REGISTER(*state, "b", key().text, 0, 8));

    expect_ok(UNREGISTER(*state, ""));
    expect_failure(STATUS(*state, "a"), THAL_NOT_FOUND, "'a'");
    expect_failure(STATUS(*state, "b"), THAL_NOT_FOUND, "'b'");
}

static void a_region_must_lie_within_a_shared_memory_object(void **state)
{
    expect_failure(REGISTER(*state, "r", key().text, 20, 8), THAL_INVALID_ARG, "pass the end");
    expect_failure(REGISTER(*state, "r", key().text, 8, -1), THAL_INVALID_ARG, "pass the end");
    expect_failure(REGISTER(*state, "r", "/a/b", 0, 8), THAL_INVALID_ARG, "not the name of");
    expect_failure(REGISTER(*state, "", key().text, 0, 8), THAL_INVALID_ARG, "the name must have");
}

static void tensors_are_read_and_written_at_both_offsets(void **state)
{
    fixture *f = *state;
    expect_ok(REGISTER(f, "r", key().text, 4, 20));
    thal_request *request = with_input_at(4, 8);
    place(request, true, 12, 8);
    expect_ok(infer(f, request, 0));
    expect_ok(f->response->body.error);
    assert_int_equal(f->response->body.outputs[0].memory, THAL_MEMORY_SHARED);

    static const int32_t expected[] = {10, 20, 30, 40, 30, 40};
    int32_t found[6];
    int descriptor = open_object(0);
    assert_int_equal(read(descriptor, found, sizeof found), sizeof found);
    close(descriptor);
    assert_memory_equal(found, expected, sizeof found);
}

static void a_tensor_must_fit_its_region(void **state)
{
    fixture *f = *state;
    expect_failure(infer(f, with_input_at(0, 8), 0), THAL_NOT_FOUND, "register it first");
    expect_ok(REGISTER(f, "r", key().text, 0, 16));
    expect_failure(infer(f, with_input_at(12, 8), 0), THAL_INVALID_ARG, "Invalid offset");

    thal_request *request = with_input_at(0, 8);
    place(request, true, 8, 4);
    expect_ok(infer(f, request, 0));
    expect_failure(thal_status_clone(f->response->body.error), THAL_INVALID_ARG,
                   "at least 8 bytes");

    close(open_object(O_TRUNC));
    expect_failure(infer(f, with_input_at(0, 8), 0), THAL_INVALID_ARG, "has shrunk");
}

static void large_copies_are_offloaded(void **state)
{
    const fixture *f = *state;
    thal_request *request = with_input_at(0, THAL_WORK_BYTES);
    assert_false(thal_service_should_offload(f->service, request, 0));
    place(request, true, 0, 1);
    assert_true(thal_service_should_offload(f->service, request, 0));
    request->placements[1].size = UINT64_MAX;
    assert_true(thal_service_should_offload(f->service, request, 0));
    thal_request_release(request);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        REGION_TEST(a_name_is_taken_until_it_is_unregistered),
        REGION_TEST(a_region_must_lie_within_a_shared_memory_object),
        REGION_TEST(tensors_are_read_and_written_at_both_offsets),
        REGION_TEST(a_tensor_must_fit_its_region),
        REGION_TEST(large_copies_are_offloaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
