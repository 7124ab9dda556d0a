/* The codec is checked against upb, which reads the same bytes by grpc_service.proto. */
#include "api/grpc/codec.h"

#include "base/checked.h"

#include <setjmp.h>

#include <cmocka.h>

#define LITERAL(text) ((thal_view){text, sizeof(text) - 1})

/* Raw contents first, a shape that is not packed, an unknown field, and every kind of parameter. */
#define RAW_REQUEST                                                                                \
    "\x3a\x04wxyz"                                                                                 \
    "\x2a\x0d\x0a\x01I\x12\x04INT8\x18\x02\x18\x02"                                                \
    "\xf8\x01\x05"                                                                                 \
    "\x22\x07\x0a\x01p\x12\x02\x08\x01"                                                            \
    "\x22\x07\x0a\x01q\x12\x02\x10\x07"                                                            \
    "\x22\x08\x0a\x01r\x12\x03\x1a\x01s"                                                           \
    "\x22\x0e\x0a\x01t\x12\x09\x21\0\0\0\0\0\0\xf8\x3f"                                            \
    "\x22\x07\x0a\x01u\x12\x02\x28\x09"                                                            \
    "\x32\x03\x0a\x01O"                                                                            \
    "\x0a\x01m\x12\x01\x33\x1a\x02id"

/* Values in two `contents` messages, packed and not. */
#define TYPED_REQUEST                                                                              \
    "\x2a\x17\x0a\x01I\x12\x05INT16\x1a\x01\x03\x2a\x04\x12\x02\x01\x02\x2a\x02\x10\x03"

typedef struct decoded {
    thal_budget budget;
    thal_grpc_message message;
    thal_request *request;
    thal_status status;
} decoded;

static void decode(decoded *self, thal_view bytes)
{
    *self = (decoded){.budget.limit = 1000, .request = thal_request_create()};
    thal_buffer *buffer = thal_buffer_create(bytes.size);
    memcpy(buffer->bytes, bytes.data, bytes.size);
    self->message = (thal_grpc_message){buffer, {buffer->bytes, bytes.size}, false};
    bool wants_empty_final;
    self->status =
        thal_grpc_decode_infer(&self->message, &self->budget, self->request, &wants_empty_final);
}

static void discard(decoded *self)
{
    thal_status_free(self->status);
    thal_request_release(self->request);
    assert_int_equal(self->message.buffer->references, 1);
    thal_buffer_release(self->message.buffer);
    assert_int_equal(self->budget.used, 0);
}

static void fields_come_in_any_order_and_raw_contents_are_not_copied(void **state)
{
    (void)state;
    decoded result;
    decode(&result, LITERAL(RAW_REQUEST));
    assert_null(result.status);
    const thal_request_body *body = &result.request->body;
    assert_string_equal(body->model_name, "m");
    assert_int_equal(body->model_version, 3);
    assert_string_equal(body->id, "id");
    assert_true(thal_shape_equal(body->inputs->shape, body->inputs->rank, (int64_t[]){2, 2}, 2));
    assert_ptr_equal(body->inputs->data, result.message.bytes.data + 2);
    assert_string_equal(body->outputs->name, "O");
    assert_int_equal(body->parameter_count, 5);
    assert_true(body->parameters[0].as.boolean);
    assert_int_equal(body->parameters[1].as.integer, 7);
    assert_string_equal(body->parameters[2].as.string, "s");
    assert_true(body->parameters[3].as.real == 1.5);
    assert_int_equal(body->parameters[4].as.unsigned_integer, 9);
    discard(&result);
}

static void typed_contents_merge_and_are_charged(void **state)
{
    (void)state;
    decoded result;
    decode(&result, LITERAL(TYPED_REQUEST));
    assert_null(result.status);
    assert_memory_equal(result.request->body.inputs->data, "\1\0\2\0\3\0", 6);
    assert_int_equal(result.budget.used, 6);
    discard(&result);
}

static void assert_same(thal_pb reference, const thal_request_body *body)
{
    assert_string_equal(thal_pb_string(reference, "model_name"), body->model_name);
    assert_string_equal(thal_pb_string(reference, "id"), body->id);
    assert_int_equal(thal_pb_count(reference, "outputs"), body->output_count);
    assert_int_equal(thal_pb_count(reference, "inputs"), body->input_count);
    for (size_t i = 0; i < body->input_count; i++) {
        thal_pb input = thal_pb_child_at(reference, "inputs", i);
        assert_string_equal(thal_pb_string(input, "name"), body->inputs[i].name);
        assert_int_equal(thal_pb_count(input, "shape"), body->inputs[i].rank);
        for (size_t j = 0; j < body->inputs[i].rank; j++)
            assert_int_equal(thal_pb_int_at(input, "shape", j), body->inputs[i].shape[j]);
    }
}

static void damaged_messages_are_refused_or_read_as_upb_does(void **state)
{
    const thal_view seeds[] = {LITERAL(RAW_REQUEST), LITERAL(TYPED_REQUEST)};
    uint32_t random = 1;
    size_t accepted = 0;
    for (size_t round = 0; round < 20000; round++) {
        char bytes[sizeof RAW_REQUEST];
        thal_view message = {bytes, seeds[round % 2].size};
        memcpy(bytes, seeds[round % 2].data, message.size);
        for (size_t i = 0; i <= round % 3; i++) {
            random = random * 1664525 + 1013904223;
            bytes[(random >> 8) % message.size] = (char)(random >> 24);
        }
        message.size -= round % 7 ? 0 : (random >> 12) % message.size;
        decoded result;
        decode(&result, message);
        thal_pb_store store;
        thal_pb_store_init(&store, *state);
        thal_pb reference = thal_pb_create(&store, "inference.ModelInferRequest");
        /* upb is stricter in one way: it checks a string that a later value replaces. */
        thal_status status = thal_pb_decode(reference, bytes, message.size, true);
        if (!result.status && !status) {
            assert_same(reference, &result.request->body);
            accepted++;
        }
        thal_status_free(status);
        thal_pb_store_deinit(&store);
        discard(&result);
    }
    assert_true(accepted > 500);
}

static void outputs_are_spliced_in_and_read_back(void **state)
{
    static const char data[20000] = "data";
    thal_tensor outputs[] = {
        {"big", THAL_TYPE_UINT8, 1, (int64_t[]){sizeof data}, .data = data, .size = sizeof data},
        {"empty", THAL_TYPE_FP32, 1, (int64_t[]){0}, .size = 0},
        {"scalar", THAL_TYPE_INT8, 0, .data = data, .size = 1},
    };
    thal_parameter parameters[] = {
        {"text", THAL_PARAMETER_STRING, {.string = "a\xff"}},
        {"real", THAL_PARAMETER_DOUBLE, {.real = 0.5}},
        {"integer", THAL_PARAMETER_INT, {.integer = -2}},
    };
    thal_response response = {.body = {THAL_OK, outputs, 3, parameters, 3}};
    thal_grpc_answer answer = {true, true, true, NULL, "id", "model", 12, &response};
    thal_text text = {0};
    uv_buf_t *pieces;
    size_t count;
    assert_null(thal_grpc_encode_infer(&answer, &text, &pieces, &count));
    assert_ptr_equal(pieces[1].base, data);
    thal_text whole = {0};
    for (size_t i = 0; i < count; i++)
        thal_text_append(&whole, pieces[i].base, pieces[i].len);

    thal_pb_store store;
    thal_pb_store_init(&store, *state);
    thal_pb outer = thal_pb_create(&store, "inference.ModelStreamInferResponse");
    assert_null(thal_pb_decode(outer, whole.data, whole.size, true));
    thal_pb inner = thal_pb_child(outer, "infer_response");
    assert_string_equal(thal_pb_lookup(inner, "model_version"), "12");
    assert_string_equal(thal_pb_lookup(inner, "outputs.0.shape.0"), "20000");
    assert_string_equal(thal_pb_lookup(inner, "outputs.2.datatype"), "INT8");
    assert_string_equal(thal_pb_lookup(inner, "parameters.text.string_param"), "a?");
    assert_string_equal(thal_pb_lookup(inner, "parameters.integer.int64_param"), "-2");
    assert_true(thal_pb_double(thal_pb_find(inner, "parameters", "real"), "double_param") == 0.5);
    for (size_t i = 0; i < THAL_COUNT(outputs); i++)
        assert_int_equal(thal_pb_view_at(inner, "raw_output_contents", i).size, outputs[i].size);

    outputs[0].size = INT32_MAX;
    thal_status status = thal_grpc_encode_infer(&answer, &text, &pieces, &count);
    assert_non_null(strstr(thal_status_message(status), "a gRPC message holds at most"));
    thal_status_free(status);
    thal_pb_store_deinit(&store);
    thal_text_deinit(&whole);
    thal_text_deinit(&text);
    thal_arena_deinit(&response.arena);
}

static int create_schema(void **state)
{
    return thal_schema_create((thal_schema **)state) != THAL_OK;
}

static int destroy_schema(void **state)
{
    thal_schema_destroy(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_come_in_any_order_and_raw_contents_are_not_copied),
        cmocka_unit_test(typed_contents_merge_and_are_charged),
        cmocka_unit_test(damaged_messages_are_refused_or_read_as_upb_does),
        cmocka_unit_test(outputs_are_spliced_in_and_read_back),
    };
    return cmocka_run_group_tests(tests, create_schema, destroy_schema);
}
