#include "round_trip.h"

#include "api/grpc/codec.h"
#include "api/kserve/codec.h"
#include "tools/client/codec.h"

static thal_request *settle(thal_request *request, thal_status status, thal_text *transcript)
{
    if (status && thal_status_code(status) != THAL_INVALID_ARG)
        REQUIRE_OK(status);
    if (fuzz_note(transcript, status))
        return request;
    thal_request_release(request);
    return NULL;
}

thal_request *fuzz_decode_http(thal_view body, size_t json_size, char padding, thal_budget *budget,
                               thal_text *transcript)
{
    thal_request *request = thal_request_create();
    thal_buffer *buffer = fuzz_buffer(body, THAL_BODY_PADDING, padding);
    thal_status status =
        thal_kserve_decode_infer(&(thal_kserve_body){buffer, buffer->bytes, body.size, json_size},
                                 budget, request, &(thal_kserve_reply_form){0});
    thal_buffer_release(buffer);
    return settle(request, status, transcript);
}

thal_request *fuzz_decode_grpc(thal_view message, thal_budget *budget, thal_text *transcript)
{
    thal_request *request = thal_request_create();
    thal_buffer *buffer = fuzz_buffer(message, 0, 0);
    thal_grpc_message whole = {.buffer = buffer, .bytes = {buffer->bytes, message.size}};
    thal_status status = thal_grpc_decode_infer(&whole, budget, request, &(bool){false});
    thal_buffer_release(buffer);
    return settle(request, status, transcript);
}

void fuzz_add_request(thal_text *transcript, const thal_request *request, bool with_parameters)
{
    const thal_request_body *body = &request->body;
    fuzz_add_string(transcript, body->id);
    fuzz_add_tensors(transcript, body->inputs, body->input_count);
    for (size_t i = 0; i < body->output_count; i++) {
        fuzz_add_string(transcript, body->outputs[i].name);
        thal_text_add_u64(transcript, body->outputs[i].class_count);
    }
    if (!with_parameters)
        return;
    fuzz_add_parameters(transcript, body->parameters, body->parameter_count);
    uint64_t numbers[] = {body->priority, body->timeout_us, body->sequence_id};
    fuzz_add_bytes(transcript, numbers, sizeof numbers);
    fuzz_add_string(transcript, body->sequence_name);
}

static thal_client_options options_for(fuzz_encoding encoding)
{
    return (thal_client_options){
        .protocol = encoding == FUZZ_GRPC ? THAL_CLIENT_GRPC : THAL_CLIENT_HTTP,
        .json_inputs = encoding == FUZZ_JSON,
    };
}

static void resend_request(const thal_request *request, fuzz_encoding encoding,
                           bool with_parameters)
{
    thal_client_options options = options_for(encoding);
    thal_request_body body = request->body;
    body.model_name = "m";
    if (!with_parameters)
        body.parameter_count = 0;
    thal_text wire = {0};
    size_t binary_size;
    thal_client_encode_head(&options, &body, false, &wire);
    REQUIRE_OK(thal_client_encode_tail(&options, &body, NULL, &wire, &binary_size));

    thal_budget budget = {.limit = FUZZ_BUDGET};
    thal_text sent = {0}, received = {0};
    thal_request *again =
        encoding == FUZZ_GRPC
            ? fuzz_decode_grpc(fuzz_view(&wire), &budget, &received)
            : fuzz_decode_http(fuzz_view(&wire), wire.size - binary_size, 0, &budget, &received);
    if (again)
        fuzz_add_request(&received, again, with_parameters);
    fuzz_add_request(&sent, request, with_parameters);
    REQUIRE_SAME(sent, received);
    thal_request_release(again);
    thal_text_deinit(&wire);
}

static void encode_grpc(thal_response *response, thal_text *out_wire)
{
    thal_grpc_answer answer = {.id = "", .model_name = "m", .response = response};
    thal_text text = {0};
    uv_buf_t *pieces;
    size_t count;
    REQUIRE_OK(thal_grpc_encode_infer(&answer, &text, &pieces, &count));
    for (size_t i = 0; i < count; i++)
        thal_text_append(out_wire, pieces[i].base, pieces[i].len);
    if (!count)
        thal_text_append(out_wire, text.data, text.size);
    thal_text_deinit(&text);
}

/* Returns the size of the JSON. */
static size_t encode_http(thal_response *response, bool binary, thal_text *out_wire)
{
    thal_kserve_reply reply = {0};
    REQUIRE_OK(thal_kserve_encode_infer(response, (thal_kserve_reply_form){binary}, &reply));
    *out_wire = reply.json;
    for (size_t i = 0; i < reply.binary_count; i++)
        thal_text_append(out_wire, reply.binary[i]->data, reply.binary[i]->size);
    return reply.json.size;
}

static void echo_inputs(const thal_request *request, fuzz_encoding encoding)
{
    thal_response *response = thal_response_create_from(&(thal_response_body){
        .outputs = request->body.inputs, .output_count = request->body.input_count});
    REQUIRE(response);
    response->request = thal_request_create();
    response->model_name = "m";
    thal_text wire = {0};
    thal_endpoint endpoint = {.options = options_for(encoding)};
    thal_connection connection = {.endpoint = &endpoint};
    if (encoding == FUZZ_GRPC)
        encode_grpc(response, &wire);
    else
        connection.reply_json_size = encode_http(response, encoding == FUZZ_BINARY, &wire);
    connection.reply = fuzz_view(&wire);

    thal_pb_store store;
    thal_pb_store_init(&store, fuzz_schema());
    thal_response *echo;
    REQUIRE_OK(thal_client_decode(&connection, &store, &echo));
    thal_text sent = {0}, received = {0};
    fuzz_add_tensors(&sent, request->body.inputs, request->body.input_count);
    fuzz_add_tensors(&received, echo->body.outputs, echo->body.output_count);
    REQUIRE_SAME(sent, received);
    thal_response_destroy(echo);
    thal_response_destroy(response);
    thal_pb_store_deinit(&store);
    thal_text_deinit(&wire);
}

void fuzz_round_trip(thal_request *request, fuzz_encoding encoding, bool with_parameters)
{
    if (request->placement_count)
        return;
    for (size_t i = 0; i < request->body.input_count; i++) {
        if (!fuzz_accepted(thal_tensor_check(&request->body.inputs[i], "input")))
            return;
    }
    resend_request(request, encoding, with_parameters);
    echo_inputs(request, encoding);
}
