/* The bodies of `infer` and `generate`, and JSON as such. */
#include "round_trip.h"

#include "api/kserve/codec.h"
#include "json/cursor.h"
#include "json/syntax.h"

#include <stdlib.h>

/* Bytes that a parser would act on, if it looked past the end. */
static char take_padding(thal_view *input)
{
    static const char fillers[] = "1\"]}.e\\,";
    return fillers[fuzz_take_byte(input) % (sizeof fillers - 1)];
}

static void check_infer(thal_view body, size_t json_size, char padding)
{
    thal_budget budget = {.limit = FUZZ_BUDGET};
    thal_text first = {0}, second = {0};
    thal_request *request = fuzz_decode_http(body, json_size, ' ', &budget, &first);
    thal_request *twin = fuzz_decode_http(body, json_size, padding, &budget, &second);
    if (request)
        fuzz_add_request(&first, request, true);
    if (twin)
        fuzz_add_request(&second, twin, true);
    REQUIRE_SAME(first, second);
    if (request) {
        REQUIRE_OK(thal_json_check_syntax(body.data, json_size));
        /* JSON cannot hold all that binary data can, such as the payload of a NaN. */
        fuzz_round_trip(request, json_size == body.size ? FUZZ_JSON : FUZZ_BINARY, true);
        fuzz_round_trip(request, FUZZ_GRPC, false);
    }
    thal_request_release(request);
    thal_request_release(twin);
    REQUIRE(budget.used == 0);
}

/* A NUL, which is not part of the body, ends the JSON. So mutations keep its length right. */
static void infer(thal_view input)
{
    char padding = take_padding(&input);
    thal_view json = fuzz_take_part(&input);
    thal_text body = {0};
    thal_text_append(&body, json.data, json.size);
    thal_text_append(&body, input.data, input.size);
    if (json.size)
        check_infer(fuzz_view(&body), json.size, padding);
    thal_text_deinit(&body);
}

static void infer_with_any_length(thal_view input)
{
    size_t json_size = 1U + fuzz_take_byte(&input);
    check_infer(input, json_size, '"');
}

static void check_generated(thal_request *request)
{
    const thal_request_body *body = &request->body;
    for (size_t i = 0; i < body->input_count; i++)
        REQUIRE_OK(thal_tensor_check(&body->inputs[i], "input"));
    thal_response echo = {
        .body = {NULL, body->inputs, body->input_count, body->parameters, body->parameter_count},
        .request = request,
        .model_name = "m",
    };
    thal_text json = {0};
    thal_kserve_encode_generate(&echo, &json);
    REQUIRE_OK(thal_json_check_syntax(json.data, json.size));
    REQUIRE(!memchr(json.data, '\n', json.size)); /* It would end a server-sent event. */
    thal_text_deinit(&json);
}

/* The first byte gives the datatype of "x", and whether the model batches. */
static void generate(thal_view input)
{
    uint8_t choice = fuzz_take_byte(&input);
    thal_datatype datatype = THAL_TYPE_BOOL + (choice >> 1) % THAL_TYPE_BF16;
    thal_config_tensor inputs[] = {
        {.name = "text_input", .datatype = THAL_TYPE_BYTES, .dims = (int64_t[]){1}, .rank = 1},
        {.name = "x", .datatype = datatype, .dims = (int64_t[]){-1}, .rank = 1},
        {.name = "pairs", .datatype = THAL_TYPE_FP32, .dims = (int64_t[]){-1, 2}, .rank = 2},
    };
    thal_config config = {.name = "m",
                          .max_batch_size = choice & 1,
                          .inputs = inputs,
                          .input_count = THAL_COUNT(inputs)};
    thal_budget budget = {.limit = FUZZ_BUDGET};
    thal_request *request = thal_request_create();
    thal_buffer *buffer = fuzz_buffer(input, THAL_BODY_PADDING, '1');
    thal_kserve_body body = {buffer, buffer->bytes, input.size, input.size};
    bool accepted = fuzz_accepted(thal_kserve_decode_generate(&body, &config, &budget, request));
    thal_buffer_release(buffer);
    if (accepted) {
        REQUIRE_OK(thal_json_check_syntax(input.data, input.size));
        check_generated(request);
    }
    thal_request_release(request);
    REQUIRE(budget.used == 0);
}

static void print(thal_text *text, const thal_json *value)
{
    if (value->key) {
        thal_text_add_json_string(text, value->key, value->key_size);
        thal_text_add(text, ":");
    }
    if (value->kind == THAL_JSON_STRING) {
        thal_text_add_json_string(text, value->as.string, value->size);
    } else if (value->kind == THAL_JSON_ARRAY || value->kind == THAL_JSON_OBJECT) {
        thal_text_add(text, value->kind == THAL_JSON_ARRAY ? "[" : "{");
        for (size_t i = 0; i < value->size; i++) {
            thal_text_add(text, i ? "," : "");
            print(text, &value->as.items[i]);
        }
        thal_text_add(text, value->kind == THAL_JSON_ARRAY ? "]" : "}");
    } else {
        thal_text_add(text, thal_json_describe(value).text);
    }
}

/* simdjson and our checker agree on what is JSON, so that every refusal has its explanation. */
static void document(thal_view input)
{
    thal_arena arena = {0};
    const thal_json *root;
    thal_text checked = {0}, parsed = {0};
    fuzz_note(&checked, thal_json_check_syntax(input.data, input.size));
    fuzz_note(&parsed, thal_json_parse(&arena, input.data, input.size, &root));
    /* The limit on depth comes before any fault that lies deeper. */
    if (strstr(thal_text_string(&parsed), "nested too deeply"))
        checked.size = parsed.size = 0;
    REQUIRE_SAME(checked, parsed);
    if (root) {
        thal_text once = {0}, twice = {0};
        print(&once, root);
        REQUIRE_OK(thal_json_parse(&arena, once.data, once.size, &root));
        print(&twice, root);
        REQUIRE_SAME(once, twice);
    }
    thal_arena_deinit(&arena);
}

/* The fast reading of a run of numbers gives the bits that the C library does. */
static void floats(thal_view input)
{
    thal_buffer *buffer = fuzz_buffer(input, THAL_JSON_PADDING, '1');
    thal_json_cursor *cursor;
    thal_json item;
    if (fuzz_accepted(thal_json_open(buffer->bytes, input.size, &cursor, &item))) {
        float values[64];
        size_t count = thal_json_read_floats(cursor, values, THAL_COUNT(values));
        while (thal_json_next(cursor, &item))
            thal_json_skip(cursor, &item);
        if (!fuzz_accepted(thal_json_close(cursor, THAL_OK)))
            count = 0;
        buffer->bytes[input.size] = '\0';
        char *at = buffer->bytes;
        for (size_t i = 0; i < count; i++) {
            float expected = strtof(strpbrk(at, "[,") + 1, &at);
            REQUIRE(memcmp(&values[i], &expected, sizeof expected) == 0);
        }
    }
    thal_buffer_release(buffer);
}

FUZZ_PARSERS(infer, generate, document, infer_with_any_length, floats, infer, infer);
