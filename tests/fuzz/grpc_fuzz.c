/* gRPC's framing and header values, and the decoder of ModelInferRequest. */
#include "round_trip.h"

#include "api/grpc/codec.h"

/* What upb makes of the message, written out again, is the same request. Protobuf lets a sender
 * repeat, split and reorder fields, and upb settles all that in the standard way. */
static void compare_with_upb(thal_view message, const thal_request *request, thal_budget *budget)
{
    thal_pb_store store;
    thal_pb_store_init(&store, fuzz_schema());
    thal_pb tree = thal_pb_create(&store, "inference.ModelInferRequest");
    /* upb also checks the parts that we pass over unread. */
    if (fuzz_accepted(thal_pb_decode(tree, message.data, message.size, true))) {
        REQUIRE(thal_view_is(thal_pb_view(tree, "model_name"), request->body.model_name));
        REQUIRE(thal_pb_count(tree, "inputs") == request->body.input_count);
        thal_view plain;
        REQUIRE_OK(thal_pb_encode(tree, &plain));
        thal_text ours = {0}, theirs = {0};
        thal_request *again = fuzz_decode_grpc(plain, budget, &theirs);
        if (again)
            fuzz_add_request(&theirs, again, false);
        fuzz_add_request(&ours, request, false);
        REQUIRE_SAME(ours, theirs);
        thal_request_release(again);
    }
    thal_pb_store_deinit(&store);
}

static void infer_request(thal_view input)
{
    thal_budget budget = {.limit = FUZZ_BUDGET};
    thal_request *request = fuzz_decode_grpc(input, &budget, NULL);
    if (request) {
        compare_with_upb(input, request, &budget);
        fuzz_round_trip(request, FUZZ_GRPC, true);
        fuzz_round_trip(request, FUZZ_BINARY, false);
    }
    thal_request_release(request);
    REQUIRE(budget.used == 0);
}

/* Gives the whole messages framed again, and counts the bytes of those in *out_size. */
static thal_text deframe(thal_view input, size_t max_size, uint32_t cuts, size_t *out_size)
{
    thal_budget budget = {.limit = FUZZ_BUDGET};
    thal_grpc_deframer deframer = {.budget = &budget, .max_size = max_size};
    thal_text transcript = {0};
    thal_view piece;
    bool sound = true;
    *out_size = 0;
    for (fuzz_splitter splitter = {.rest = input, .state = cuts};
         fuzz_next_piece(&splitter, &piece);) {
        while (sound && piece.size) {
            thal_grpc_message message;
            thal_grpc_code code;
            thal_status status = thal_grpc_deframe(&deframer, &piece, &message, &code);
            REQUIRE(!status || thal_status_code(status) != THAL_UNAVAILABLE);
            sound = fuzz_note(&transcript, status);
            if (!sound || !message.buffer)
                continue;
            REQUIRE(message.bytes.size <= max_size);
            char prefix[THAL_GRPC_PREFIX_SIZE];
            thal_grpc_put_prefix(prefix, message.compressed, (uint32_t)message.bytes.size);
            thal_text_append(&transcript, prefix, sizeof prefix);
            thal_text_append(&transcript, message.bytes.data, message.bytes.size);
            *out_size = transcript.size;
            thal_buffer_release(message.buffer);
        }
    }
    REQUIRE(!sound || thal_grpc_deframer_is_midway(&deframer) == (*out_size < input.size));
    thal_grpc_deframer_deinit(&deframer);
    REQUIRE(budget.used == 0);
    return transcript;
}

static void frames(thal_view input)
{
    size_t max_size = (size_t)INT32_MAX >> fuzz_take_byte(&input) % 32;
    uint32_t cuts = 1U + fuzz_take_byte(&input);
    size_t size;
    thal_text whole = deframe(input, max_size, 0, &size);
    REQUIRE(size <= input.size && memcmp(fuzz_view(&whole).data, input.data, size) == 0);
    REQUIRE_SAME(whole, deframe(input, max_size, cuts, &size));
}

static void header_values(thal_view input)
{
    uint64_t timeout_ms;
    if (thal_grpc_parse_timeout(input, &timeout_ms))
        REQUIRE(input.size >= 2 && input.size <= 9 && timeout_ms <= UINT64_C(99999999) * 3600000);

    thal_status status = thal_fail(THAL_INTERNAL, "%.*s", THAL_VIEW(input));
    thal_text text = {0};
    thal_grpc_add_status_message(&text, thal_status_message(status));
    REQUIRE(text.size <= THAL_GRPC_MAX_STATUS_MESSAGE);
    for (size_t i = 0; i < text.size; i++)
        REQUIRE(text.data[i] >= ' ' && text.data[i] <= '~');
    thal_text_deinit(&text);
    thal_status_free(status);
}

FUZZ_PARSERS(infer_request, frames, header_values, infer_request, infer_request, infer_request);
