/* What other servers answer: inference replies to the tools' client, and S3's listings. Nothing is
 * connected to; the bytes are handed to the readers. */
#include "fuzz.h"

#include "repository/storage/s3/s3.h"
#include "tools/client/codec.h"
#include "tools/client/protocols.h"

#include <nghttp2/nghttp2.h>

static void decode(const thal_connection *connection, thal_text *transcript)
{
    thal_pb_store store;
    thal_pb_store_init(&store, fuzz_schema());
    thal_response *response;
    if (fuzz_note(transcript, thal_client_decode(connection, &store, &response))) {
        const thal_response_body *body = &response->body;
        for (size_t i = 0; i < body->output_count; i++)
            REQUIRE_OK(thal_tensor_check(&body->outputs[i], "output"));
        fuzz_add_tensors(transcript, body->outputs, body->output_count);
        fuzz_add_parameters(transcript, body->parameters, body->parameter_count);
    }
    thal_response_destroy(response);
    thal_pb_store_deinit(&store);
}

static thal_endpoint endpoint_for(thal_client_protocol protocol)
{
    return (thal_endpoint){.options.protocol = protocol, .address = "server", .prefix = ""};
}

/* A reply's body alone, so that mutations need not keep the lengths around it right. */
static void body(thal_view input, thal_client_protocol protocol, size_t json_size)
{
    thal_endpoint endpoint = endpoint_for(protocol);
    thal_text transcript = {0};
    decode(&(thal_connection){.endpoint = &endpoint, .reply = input, .reply_json_size = json_size},
           &transcript);
    thal_text_deinit(&transcript);
}

static void json_body(thal_view input)
{
    body(input, THAL_CLIENT_HTTP, strnlen(input.data, input.size));
}

static void grpc_body(thal_view input)
{
    body(input, THAL_CLIENT_GRPC, 0);
}

/* Gives what a call comes to, if the server sends `input` and then closes the connection. */
static thal_text call(thal_view input, thal_client_protocol protocol, bool streamed, uint32_t cuts)
{
    thal_endpoint endpoint = endpoint_for(protocol);
    const thal_client_wire *wire =
        protocol == THAL_CLIENT_GRPC ? &thal_client_http2 : &thal_client_http1;
    thal_connection connection;
    thal_connection_init(&connection, &endpoint, NULL);
    connection.call = (thal_client_call){.path = "/", .post = true, .streamed = streamed};
    connection.reply = (thal_view){"", 0};
    connection.reply_json_size = SIZE_MAX;
    connection.busy = true;
    REQUIRE_OK(wire->start(&connection));
    const uint8_t *sent;
    while (protocol == THAL_CLIENT_GRPC &&
           nghttp2_session_mem_send2(connection.http2.session, &sent) > 0)
        continue;

    thal_status status = THAL_OK;
    thal_view piece;
    for (fuzz_splitter splitter = {.rest = input, .state = cuts};
         fuzz_next_piece(&splitter, &piece);) {
        if (!status && connection.busy)
            status = wire->take(&connection, piece);
    }
    if (!status && connection.busy)
        status = wire->take(&connection, (thal_view){"", 0});
    thal_text transcript = {0};
    if (fuzz_note(&transcript, status)) {
        REQUIRE(!connection.busy);
        fuzz_add_bytes(&transcript, connection.reply.data, connection.reply.size);
        thal_text_add_u64(&transcript, connection.response_count);
        decode(&connection, &transcript);
    }
    thal_connection_deinit(&connection);
    return transcript;
}

static void http1_reply(thal_view input)
{
    uint32_t cuts = 1U + fuzz_take_byte(&input);
    REQUIRE_SAME(call(input, THAL_CLIENT_HTTP, false, 0),
                 call(input, THAL_CLIENT_HTTP, false, cuts));
}

/* Frames that follow the reply can still fail the call if they come with it, so splits differ. */
static void http2_reply(thal_view input)
{
    uint8_t choice = fuzz_take_byte(&input);
    thal_text transcript = call(input, THAL_CLIENT_GRPC, choice & 1, choice >> 1);
    thal_text_deinit(&transcript);
}

typedef struct store {
    thal_s3_session session;
    thal_view pages; /* With NULs between them. */
} store;

/* A mock of the function in s3/request.c. */
thal_status thal_s3_query(thal_s3_session *session, const char *query, thal_text *body)
{
    REQUIRE(!strpbrk(query, " \r\n#"));
    thal_view page = fuzz_take_part(&((store *)session)->pages);
    thal_text_append(body, page.data, page.size);
    return THAL_OK;
}

static void s3_listing(thal_view input)
{
    store self = {.pages = input};
    thal_s3_listing listing;
    if (fuzz_accepted(thal_s3_list(&self.session, "m/", true, &listing))) {
        /* Else a listing that is cut short would pass for an empty one, and unload models. */
        REQUIRE(memmem(input.data, input.size, "ListBucketResult", strlen("ListBucketResult")));
        for (size_t i = 0; i < listing.count; i++) {
            const thal_s3_object *object = &listing.objects[i];
            REQUIRE(strncmp(object->key, "m/", 2) == 0 && !strpbrk(object->etag, "\r\n\""));
            REQUIRE(!i || strcmp(object[-1].key, object->key) < 0);
            REQUIRE(!thal_s3_is_plain_path(object->key) || !strstr(object->key, "/../"));
        }
    }
    thal_arena_deinit(&self.session.arena);
}

FUZZ_PARSERS(http1_reply, http2_reply, json_body, grpc_body, s3_listing);
