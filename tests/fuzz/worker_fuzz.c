/* What a Python worker sends: the framing, and the requests, responses and signatures within. */
#include "fuzz.h"

#include "python/channel.h"
#include "python/wire.h"
#include "request/request.h"

#include <sys/socket.h>
#include <unistd.h>

static thal_buffer *create_buffer(size_t size, void **out_data)
{
    thal_buffer *buffer = thal_buffer_create(size);
    REQUIRE(buffer);
    *out_data = buffer->bytes;
    return buffer;
}

static const thal_host host = {.buffer_create = create_buffer,
                               .buffer_release = thal_buffer_release,
                               .status_code = thal_status_code,
                               .status_message = thal_status_message};

/* The worker's file holds 256 bytes, which messages may name as tensors. */
static python_memory *shared_memory(void)
{
    static python_memory memory;
    if (!memory.flags)
        REQUIRE(memory_open(&memory) == 0 && ftruncate(memory.outbound_fd, 256) == 0);
    return &memory;
}

static wire_reader open_reader(thal_view message, thal_arena *arena)
{
    return (wire_reader){.in = {message.data, message.data + message.size, arena, false},
                         .host = &host,
                         .memory = shared_memory()};
}

static thal_text describe(const wire_response *response)
{
    thal_text text = {0};
    thal_text_add_i64(&text, response->code);
    fuzz_add_string(&text, response->message);
    fuzz_add_tensors(&text, response->body.outputs, response->body.output_count);
    fuzz_add_parameters(&text, response->body.parameters, response->body.parameter_count);
    return text;
}

/* Responses have one layout in both directions. */
static void rewrite(const wire_response *original, thal_arena *arena)
{
    thal_response_body body = original->body;
    body.error = original->code ? thal_fail(original->code, "%s", original->message) : THAL_OK;
    thal_text message = {0};
    wire_write_response(&message, shared_memory(), &host, &body);
    wire_reader reader = open_reader(fuzz_view(&message), arena);
    wire_response again;
    wire_read_response(&reader, &again);
    REQUIRE(!reader.in.failed && reader.in.next == reader.in.end);
    REQUIRE_SAME(describe(original), describe(&again));
    wire_reader_finish(&reader);
    thal_text_deinit(&message);
    thal_status_free(body.error);
}

static void response(thal_view input)
{
    thal_arena arena = {0};
    wire_reader reader = open_reader(input, &arena);
    wire_response read;
    wire_read_response(&reader, &read);
    REQUIRE(reader.in.next <= reader.in.end && reader.extent <= 256);
    if (!reader.in.failed) {
        for (size_t i = 0; i < read.body.output_count; i++)
            fuzz_accepted(thal_tensor_check(&read.body.outputs[i], "output"));
        rewrite(&read, &arena);
    }
    wire_reader_finish(&reader);
    thal_arena_deinit(&arena);
}

/* A call to another model. The copy that the server makes of it outlives the message. */
static void request(thal_view input)
{
    thal_arena arena = {0};
    wire_reader reader = open_reader(input, &arena);
    thal_request_body body;
    thal_request *copy = NULL;
    thal_text read = {0}, kept = {0};
    wire_read_request(&reader, &body);
    if (!reader.in.failed && fuzz_accepted(thal_request_create_from(&body, NULL, &copy))) {
        fuzz_add_tensors(&read, body.inputs, body.input_count);
        wire_write_request(&kept, shared_memory(), 0, &copy->body);
        REQUIRE(!kept.failed);
        kept.size = 0;
    }
    wire_reader_finish(&reader);
    thal_arena_deinit(&arena);
    if (copy)
        fuzz_add_tensors(&kept, copy->body.inputs, copy->body.input_count);
    REQUIRE_SAME(read, kept);
    thal_request_release(copy);
}

static void signature(thal_view input)
{
    thal_arena arena = {0};
    wire_reader reader = open_reader(input, &arena);
    size_t count;
    const thal_tensor_spec *specs = wire_read_specs(&reader.in, &count);
    for (size_t i = 0; !reader.in.failed && i < count; i++) {
        REQUIRE(specs[i].name && specs[i].rank >= -1 && specs[i].rank <= THAL_MAX_RANK);
        REQUIRE(specs[i].datatype <= THAL_TYPE_BF16);
        if (specs[i].rank >= 0)
            REQUIRE(thal_shape_text(specs[i].shape, (size_t)specs[i].rank).text[0] == '[');
    }
    thal_arena_deinit(&arena);
}

/* However they arrive, the messages with their lengths are the front of the input. */
static void framing(thal_view input)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    python_channel channel = {.fd = ends[0]};
    uint32_t cuts = fuzz_take_byte(&input);
    bool is_open = true;
    thal_view piece;
    for (fuzz_splitter splitter = {.rest = input, .state = cuts};
         fuzz_next_piece(&splitter, &piece);) {
        REQUIRE(!is_open || write(ends[1], piece.data, piece.size) == (ssize_t)piece.size);
        is_open = is_open && channel_receive(&channel);
        for (marshal_reader message; channel_next(&channel, &message);) {
            uint32_t size = (uint32_t)(message.end - message.next);
            REQUIRE(thal_view_equal(fuzz_take(&input, 4), (thal_view){(char *)&size, 4}));
            REQUIRE(thal_view_equal(fuzz_take(&input, size), (thal_view){message.next, size}));
        }
    }
    uint32_t next_size;
    if (input.size >= sizeof next_size) {
        memcpy(&next_size, input.data, sizeof next_size);
        REQUIRE(next_size > input.size - sizeof next_size);
    }
    channel_close(&channel);
    close(ends[1]);
}

FUZZ_PARSERS(response, request, signature, framing, response, request);
