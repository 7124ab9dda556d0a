/* What a client cannot see: memory, the budget, alignment. test_http_tensors.py has the rest. */
#include "api/kserve/codec.h"

#include "api/kserve/tensor_json.h"
#include "request/half.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

typedef struct exchange {
    thal_budget budget;
    thal_buffer *body;
    thal_request *request;
    thal_kserve_reply_form form;
} exchange;

/* Apostrophes in `json` stand for double quotes. */
static thal_status decode(exchange *e, size_t limit, const char *json, const char *tail)
{
    size_t json_size = strlen(json);
    size_t size = json_size + strlen(tail);
    *e = (exchange){
        .budget.limit = limit,
        .body = thal_buffer_create(size + THAL_BODY_PADDING),
        .request = thal_request_create(),
    };
    char *bytes = e->body->bytes;
    memset(bytes, '}', size + THAL_BODY_PADDING);
    for (size_t i = 0; i < json_size; i++)
        bytes[i] = (char)(json[i] == '\'' ? '"' : json[i]);
    memcpy(bytes + json_size, tail, size - json_size);
    thal_kserve_body body = {e->body, bytes, size, json_size};
    return thal_kserve_decode_infer(&body, &e->budget, e->request, &e->form);
}

static void finish(exchange *e)
{
    thal_request_release(e->request);
    assert_int_equal(e->body->references, 1);
    assert_int_equal(e->budget.used, 0);
    thal_buffer_release(e->body);
}

static void assert_fails(thal_status status, thal_code code, const char *expected)
{
    assert_non_null(status);
    if (!strstr(thal_status_message(status), expected))
        fail_msg("%s", thal_status_message(status));
    assert_int_equal(thal_status_code(status), code);
    thal_status_free(status);
}

static void binary_inputs_are_slices_and_json_ones_are_charged(void **state)
{
    (void)state;
    exchange e;
    const char *json =
        "{'inputs':["
        "{'parameters':{'binary_data_size':2},'name':'a','shape':[2],'datatype':'INT8'},"
        "{'data':[['x\\u0000'],['']],'name':'b','shape':[2],'datatype':'BYTES'},"
        "{'name':'c','shape':[1],'datatype':'FP32','parameters':{'binary_data_size':4}}]}";
    assert_null(decode(&e, 1000, json, "123456"));
    const thal_tensor *inputs = e.request->body.inputs;
    assert_ptr_equal(inputs[0].data, e.body->bytes + strlen(json));
    assert_ptr_equal(inputs[2].data, e.body->bytes + strlen(json) + 2);
    assert_ptr_equal(inputs[2].buffer, e.body);
    assert_int_equal(inputs[1].size, 10);
    assert_memory_equal(inputs[1].data, "\2\0\0\0x\0\0\0\0\0", 10);
    assert_int_equal(e.budget.used, 10);
    finish(&e);
}

static void a_shape_alone_allocates_nothing(void **state)
{
    (void)state;
    exchange e;
    const char *json =
        "{'inputs':[{'name':'a','shape':[1000000000],'datatype':'FP64','data':[1]}]}";
    assert_fails(decode(&e, 100, json, ""), THAL_INVALID_ARG, "has 1 element in");
    finish(&e);
}

static void the_budget_refuses(void **state)
{
    (void)state;
    exchange e;
    const char *json = "{'inputs':[{'name':'a','shape':[2],'datatype':'FP64','data':[1,2]}]}";
    assert_fails(decode(&e, 15, json, ""), THAL_UNAVAILABLE, "");
    finish(&e);
    assert_null(decode(&e, 16, json, ""));
    finish(&e);
}

static const char varied[] =
    "{'id':'i','inputs':[{'data':[[1],[2]],'name':'a','shape':[2],'datatype':"
    "'INT8','parameters':{}},{'name':'b','shape':[1],'datatype':'FP32','data':"
    "[0.5]}],'outputs':[{'name':'y','parameters':{}}],'parameters':{'p':1}}";

static void damaged_requests_fail_cleanly_or_give_whole_tensors(void **state)
{
    (void)state;
    static const char alphabet[] = "{}[],:' 0";
    unsigned seed = 1;
    size_t accepted = 0;
    for (int round = 0; round < 30000; round++) {
        char json[sizeof varied];
        memcpy(json, varied, sizeof json);
        for (int edits = round % 4; edits > 0; edits--)
            json[rand_r(&seed) % (sizeof json - 1)] = alphabet[rand_r(&seed) % strlen(alphabet)];
        exchange e;
        thal_status status = decode(&e, 1000, json, "");
        for (size_t i = 0; !status && i < e.request->body.input_count; i++, accepted++)
            assert_null(thal_tensor_check(&e.request->body.inputs[i], "input"));
        assert_true(!status || thal_status_code(status) == THAL_INVALID_ARG);
        thal_status_free(status);
        finish(&e);
    }
    assert_true(accepted > 15000);
}

static void every_truncation_is_refused_as_broken_json(void **state)
{
    (void)state;
    for (size_t size = 1; size < strlen(varied); size++) {
        exchange e;
        char *cut = strndup(varied, size);
        assert_fails(decode(&e, 1000, cut, ""), THAL_INVALID_ARG, "invalid JSON at line 1");
        finish(&e);
        free(cut);
    }
}

static void parameters_reach_the_request(void **state)
{
    (void)state;
    exchange e;
    const char *json = "{'inputs':[],'parameters':{'priority':2,'timeout':7,'binary_data_output':"
                       "true,'s':'text','b':false,'i':-3,'u':18446744073709551615,'d':0.5}}";
    assert_null(decode(&e, 0, json, ""));
    const thal_request_body *body = &e.request->body;
    assert_true(e.form.binary_by_default && body->priority == 2 && body->timeout_us == 7);
    assert_int_equal(body->parameter_count, 5);

    thal_response response = {
        .body = {.parameters = body->parameters, .parameter_count = 5},
        .request = e.request,
        .model_name = "m",
        .model_version = 3,
    };
    thal_kserve_reply reply = {0};
    assert_null(thal_kserve_encode_infer(&response, e.form, &reply));
    assert_string_equal(thal_text_string(&reply.json),
                        "{\"model_name\":\"m\",\"model_version\":\"3\",\"parameters\":{\"s\":"
                        "\"text\",\"b\":false,\"i\":-3,\"u\":18446744073709551615,\"d\":0.5},"
                        "\"outputs\":[]}");
    thal_text_deinit(&reply.json);
    finish(&e);
}

static void unaligned_and_binary_outputs(void **state)
{
    (void)state;
    exchange e;
    const char *json = "{'id':'i','inputs':[],'outputs':[{'name':'b','parameters':{'binary_data':"
                       "true}},{'name':'a'}],'parameters':{'binary_data_output':true}}";
    assert_null(decode(&e, 0, json, ""));
    alignas(double) char bytes[1 + sizeof(double)];
    memcpy(bytes + 1, &(double){2.5}, sizeof(double));
    thal_tensor outputs[] = {
        {.name = "a", .datatype = THAL_TYPE_FP64, .data = bytes + 1, .size = 8},
        {.name = "b", .datatype = THAL_TYPE_INT16, .data = bytes + 1, .size = 2},
    };
    thal_response response = {
        .body = {.outputs = outputs, .output_count = 2},
        .request = e.request,
        .model_name = "m",
        .model_version = 1,
    };
    thal_kserve_reply reply = {0};
    assert_int_equal(thal_kserve_json_output_size(&response, e.form), 8);
    assert_null(thal_kserve_encode_infer(&response, e.form, &reply));
    assert_string_equal(thal_text_string(&reply.json),
                        "{\"id\":\"i\",\"model_name\":\"m\",\"model_version\":\"1\",\"outputs\":["
                        "{\"name\":\"a\",\"datatype\":\"FP64\",\"shape\":[],\"data\":[2.5]},"
                        "{\"name\":\"b\",\"datatype\":\"INT16\",\"shape\":[],\"parameters\":"
                        "{\"binary_data_size\":2}}]}");
    assert_int_equal(reply.binary_count, 1);
    assert_ptr_equal(reply.binary[0], &outputs[1]);
    thal_text_deinit(&reply.json);
    thal_arena_deinit(&response.arena);
    finish(&e);
}

static void assert_halves_survive_json(thal_datatype datatype, float (*widen)(uint16_t bits))
{
    uint16_t *halves = calloc(UINT16_MAX + 1, sizeof *halves);
    assert_non_null(halves);
    size_t count = 0;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        if (!isnan(widen(bits)))
            halves[count++] = bits;
    }
    thal_tensor output = {.name = "y", .datatype = datatype, .data = halves, .size = 2 * count};
    thal_text json = {0};
    thal_text_printf(&json, "{'inputs':[{'name':'x','shape':[%zu],'datatype':'%s','data':[", count,
                     thal_datatype_name(datatype));
    assert_null(thal_tensor_write_json(&output, &json));
    thal_text_add(&json, "]}]}");
    assert_non_null(strstr(thal_text_string(&json), ",0.1,"));

    exchange e;
    assert_null(decode(&e, output.size, thal_text_string(&json), ""));
    assert_memory_equal(e.request->body.inputs[0].data, halves, output.size);
    finish(&e);
    thal_text_deinit(&json);
    free(halves);
}

static void every_half_survives_json(void **state)
{
    (void)state;
    assert_halves_survive_json(THAL_TYPE_FP16, thal_fp16_to_float);
    assert_halves_survive_json(THAL_TYPE_BF16, thal_bf16_to_float);
}

static void a_tables_cells_are_read_and_leave_a_refusal_for_other_models(void **state)
{
    (void)state;
    exchange e;
    assert_null(decode(&e, 1000,
                       "{'inputs':[{'name':'a','shape':[3],'datatype':'FP64','data':[2,null,true]},"
                       "{'name':'b','shape':[2],'datatype':'BYTES','data':[null,'']},"
                       "{'data':[null,7.0],'name':'c','shape':[2],'datatype':'INT64'}]}",
                       ""));
    const thal_tensor *inputs = e.request->body.inputs;
    const double *reals = inputs[0].data;
    assert_true(reals[0] == 2 && isnan(reals[1]) && reals[2] == 1);
    assert_int_equal(inputs[1].size, 9);
    assert_memory_equal(inputs[1].data, "\1\0\0\0\xff\0\0\0\0", 9);
    assert_memory_equal(inputs[2].data, ((int64_t[]){INT64_MIN, 7}), 16);
    assert_non_null(strstr(e.request->refusal_unless_table, "input 'a': element 1 is null"));
    finish(&e);

    assert_fails(decode(&e, 1000,
                        "{'inputs':[{'name':'a','shape':[1],'datatype':'INT32','data':[null]}]}",
                        ""),
                 THAL_INVALID_ARG, "element 0 is null");
    finish(&e);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(binary_inputs_are_slices_and_json_ones_are_charged),
        cmocka_unit_test(a_shape_alone_allocates_nothing),
        cmocka_unit_test(the_budget_refuses),
        cmocka_unit_test(damaged_requests_fail_cleanly_or_give_whole_tensors),
        cmocka_unit_test(every_truncation_is_refused_as_broken_json),
        cmocka_unit_test(parameters_reach_the_request),
        cmocka_unit_test(unaligned_and_binary_outputs),
        cmocka_unit_test(a_tables_cells_are_read_and_leave_a_refusal_for_other_models),
        cmocka_unit_test(every_half_survives_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
