/* Protobuf's wire format, read in place and written straight into a text. Inference messages go
 * this way and not through reflection, so that they cost no tree of messages and no copy.
 * It has no state, so backends link it too. */
#ifndef THAL_WIRE_H
#define THAL_WIRE_H

#include "base/text.h"
#include "base/view.h"

#include <stdint.h>

/* A field's number and wire type, as they are encoded. A reader that switches on these skips a
 * field of the wrong type as unknown, as protobuf requires. */
#define THAL_WIRE_VARINT(number) ((number) << 3)
#define THAL_WIRE_FIXED64(number) ((number) << 3 | 1)
#define THAL_WIRE_BYTES(number) ((number) << 3 | 2)
#define THAL_WIRE_FIXED32(number) ((number) << 3 | 5)

typedef struct thal_wire_reader {
    thal_view rest;
    bool malformed;
    /* The current field. */
    uint32_t tag;
    uint64_t value;  /* Of a varint. */
    thal_view bytes; /* Its encoding, after the tag and any length. */
} thal_wire_reader;

/* Takes a varint off the front. False if there is no whole one. */
static inline bool thal_wire_take_varint(thal_view *bytes, uint64_t *out_value)
{
    uint64_t value = 0;
    for (size_t i = 0; i < bytes->size && i < 10; i++) {
        unsigned char byte = (unsigned char)bytes->data[i];
        value |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80) {
            bytes->data += i + 1;
            bytes->size -= i + 1;
            *out_value = value;
            return true;
        }
    }
    return false;
}

/* Moves to the next field. False at the end, and where the message is `malformed`. */
bool thal_wire_next(thal_wire_reader *reader);

/* The last value of a string, bytes or message field; empty if there is none. */
thal_view thal_wire_find(thal_view message, uint32_t number);

size_t thal_wire_varint_size(uint64_t value);
void thal_wire_add_varint(thal_text *text, uint64_t value);
void thal_wire_add_integer(thal_text *text, uint32_t number, uint64_t value);
void thal_wire_add_bytes(thal_text *text, uint32_t number, const void *bytes, size_t size);
/* Leaves an empty string out. */
void thal_wire_add_string(thal_text *text, uint32_t number, const char *string);
/* For a string that may not be UTF-8, which readers would refuse: it repairs the copy. */
void thal_wire_add_utf8(thal_text *text, uint32_t number, const char *string);

/* Opens a nested message or a packed list, and returns what thal_wire_end needs to close it.
 * `extra` counts bytes of it that will be sent from outside the text. */
size_t thal_wire_begin(thal_text *text, uint32_t number);
void thal_wire_end(thal_text *text, size_t start, size_t extra);

#endif
