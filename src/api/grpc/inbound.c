#include "api/grpc/inbound.h"

thal_status thal_grpc_inbound_add_backlog(thal_grpc_inbound *in, thal_view bytes)
{
    if (!in->backlog) {
        THAL_TRY(thal_buffer_create_charged(in->deframer.budget, bytes.size, &in->backlog));
    } else if (bytes.size > in->backlog->charged - in->backlog_end) {
        in->backlog_end -= in->backlog_start;
        memmove(in->backlog->bytes, in->backlog->bytes + in->backlog_start, in->backlog_end);
        in->backlog_start = 0;
        THAL_TRY(thal_buffer_resize(&in->backlog, (in->backlog_end + bytes.size) * 3 / 2));
    }
    memcpy(in->backlog->bytes + in->backlog_end, bytes.data, bytes.size);
    in->backlog_end += bytes.size;
    return THAL_OK;
}

thal_view thal_grpc_inbound_backlog(const thal_grpc_inbound *in)
{
    return (thal_view){in->backlog->bytes + in->backlog_start, in->backlog_end - in->backlog_start};
}

void thal_grpc_inbound_drop_backlog(thal_grpc_inbound *in, size_t size)
{
    in->backlog_start += size;
    if (in->backlog_start == in->backlog_end) {
        thal_buffer_release(in->backlog);
        in->backlog = NULL;
        in->backlog_start = in->backlog_end = 0;
    }
}

void thal_grpc_inbound_inflate(thal_grpc_inbound *in, thal_coding coding)
{
    thal_inflate_options options = {
        .coding = coding, .limit = in->deframer.max_size, .budget = in->deframer.budget};
    thal_inflated plain;
    thal_status error = thal_inflate(in->held.bytes.data, in->held.bytes.size, &options, &plain);
    in->inflate_code = plain.too_large ? THAL_GRPC_RESOURCE_EXHAUSTED : thal_grpc_code_of(error);
    in->inflate_error =
        plain.too_large ? thal_status_prefix(error, "send less or raise --grpc-max-message-size")
                        : error;
    thal_buffer_release(in->held.buffer);
    in->held = (thal_grpc_message){plain.buffer, {plain.bytes, plain.size}, false};
}

void thal_grpc_inbound_deinit(thal_grpc_inbound *in)
{
    thal_buffer_release(in->held.buffer);
    thal_buffer_release(in->backlog);
}
