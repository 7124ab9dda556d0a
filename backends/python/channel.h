/* Framed messages over a non-blocking socket. Not thread-safe. */
#ifndef THAL_PYTHON_CHANNEL_H
#define THAL_PYTHON_CHANNEL_H

#include "marshal.h"

typedef struct python_channel {
    int fd;          /* -1 when closed. */
    thal_text bytes; /* Not yet sent, or not yet parsed, from `offset` on. */
    size_t offset;
} python_channel;

void channel_close(python_channel *channel);

/* Empties `message` and starts it as a tuple of `kind` and `count` more items. */
void channel_begin(thal_text *message, int kind, size_t count);

/* Sends what the socket takes and keeps the rest. False if the message could not be built or kept.
 * Bytes for a peer that has gone are dropped: its end is noticed by reading. */
bool channel_send(python_channel *channel, thal_text *message);
void channel_flush(python_channel *channel);

static inline bool channel_has_unsent(const python_channel *channel)
{
    return channel->offset < channel->bytes.size;
}

/* Reads what has arrived. False if the peer has gone, or has announced too large a message. */
bool channel_receive(python_channel *channel);

/* The size of the next message with its head, or 0 if that is not known yet. */
size_t channel_next_size(const python_channel *channel);

/* Points the reader at the next whole message, which lasts until the next receive. */
bool channel_next(python_channel *channel, marshal_reader *out_message);

#endif
