#include "channel.h"

#include "protocol.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    HEAD_SIZE = sizeof(uint32_t),
    READ_SIZE = 64 << 10,
    LARGEST_KEPT_BUFFER = 1 << 20,
};

void channel_close(python_channel *channel)
{
    if (channel->fd >= 0)
        close(channel->fd);
    thal_text_deinit(&channel->bytes);
    *channel = (python_channel){.fd = -1};
}

static void empty(thal_text *text)
{
    if (text->failed || text->capacity > LARGEST_KEPT_BUFFER)
        thal_text_deinit(text);
    text->size = 0;
}

static void drop_consumed(python_channel *channel)
{
    thal_text *bytes = &channel->bytes;
    size_t left = bytes->size - channel->offset;
    if (!left) {
        empty(bytes);
        channel->offset = 0;
    } else if (channel->offset >= left) {
        memmove(bytes->data, bytes->data + channel->offset, left);
        bytes->size = left;
        channel->offset = 0;
    }
}

void channel_begin(thal_text *message, int kind, size_t count)
{
    empty(message);
    thal_text_append(message, &(uint32_t){0}, HEAD_SIZE);
    marshal_tuple(message, count + 1);
    marshal_int(message, kind);
}

static size_t send_some(int fd, const char *bytes, size_t size)
{
    ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0)
        return (size_t)sent;
    return errno == EPIPE || errno == ECONNRESET || errno == EBADF ? size : 0;
}

bool channel_send(python_channel *channel, thal_text *message)
{
    if (message->failed || message->size > UINT32_MAX)
        return false;
    uint32_t size = (uint32_t)(message->size - HEAD_SIZE);
    memcpy(message->data, &size, HEAD_SIZE);
    size_t sent =
        channel_has_unsent(channel) ? 0 : send_some(channel->fd, message->data, message->size);
    thal_text_append(&channel->bytes, message->data + sent, message->size - sent);
    if (!channel->bytes.failed)
        return true;
    shutdown(channel->fd, SHUT_RDWR); /* Part of a message may be out, so nothing can follow it. */
    return false;
}

void channel_flush(python_channel *channel)
{
    if (!channel_has_unsent(channel))
        return;
    channel->offset += send_some(channel->fd, channel->bytes.data + channel->offset,
                                 channel->bytes.size - channel->offset);
    drop_consumed(channel);
}

size_t channel_next_size(const python_channel *channel)
{
    uint32_t size;
    if (channel->bytes.size - channel->offset < HEAD_SIZE)
        return 0;
    memcpy(&size, channel->bytes.data + channel->offset, HEAD_SIZE);
    return (size_t)size + HEAD_SIZE;
}

bool channel_receive(python_channel *channel)
{
    drop_consumed(channel);
    thal_text *bytes = &channel->bytes;
    char *end =
        channel_next_size(channel) <= LARGEST_MESSAGE ? thal_text_reserve(bytes, READ_SIZE) : NULL;
    if (!end)
        return false;
    ssize_t count = recv(channel->fd, end, bytes->capacity - bytes->size - 1, MSG_DONTWAIT);
    if (count > 0)
        bytes->size += (size_t)count;
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

bool channel_next(python_channel *channel, marshal_reader *out_message)
{
    size_t size = channel_next_size(channel);
    if (!size || size > channel->bytes.size - channel->offset)
        return false;
    const char *start = channel->bytes.data + channel->offset;
    out_message->next = start + HEAD_SIZE;
    out_message->end = start + size;
    out_message->failed = false;
    channel->offset += size;
    return true;
}
