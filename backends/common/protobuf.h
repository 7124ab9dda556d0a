/* Just enough of the protobuf wire format for model files. Reading allocates nothing: what is read
 * points into the message. */
#ifndef THAL_COMMON_PROTOBUF_H
#define THAL_COMMON_PROTOBUF_H

#include "base/text.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A message or a string. `data` is NULL for one that is absent. */
typedef struct proto_bytes {
    const char *data;
    size_t size;
} proto_bytes;

/* The arguments of "%.*s". */
#define PROTO_SHOW(bytes) (int)(bytes).size, (bytes).data ? (bytes).data : ""

proto_bytes proto_bytes_of(const char *text);
int proto_bytes_compare(proto_bytes a, proto_bytes b);
bool proto_bytes_are(proto_bytes bytes, const char *text);

typedef struct proto_field {
    uint64_t number;
    uint64_t integer;
    proto_bytes bytes;    /* Absent unless the field is a string or a message. */
    proto_bytes encoding; /* All of it, from its tag on. */
} proto_field;

/* Moves *rest past its first field. False at the end, and at a broken field. */
bool proto_take(proto_bytes *rest, proto_field *out_field);

/* Whether the message's own fields are whole. The readers take a broken field as its end. */
bool proto_is_whole(proto_bytes message);

/* Moves *rest past the next string or message of that field number. */
bool proto_next(proto_bytes *rest, uint32_t number, proto_bytes *out_value);

#define PROTO_EACH(item, message, number)                                                          \
    for (proto_bytes item##_rest = (message), item; proto_next(&item##_rest, number, &(item));)

proto_bytes proto_find(proto_bytes message, uint32_t number);
uint64_t proto_integer(proto_bytes message, uint32_t number);
size_t proto_count(proto_bytes message, uint32_t number);

/* The fields of a map's entry. */
enum {
    PROTO_MAP_KEY = 1,
    PROTO_MAP_VALUE = 2,
};

proto_bytes proto_lookup(proto_bytes message, uint32_t number, const char *key);

void proto_put_integer(thal_text *writer, uint32_t number, uint64_t value);
void proto_put_double(thal_text *writer, uint32_t number, double value);
void proto_put_bytes(thal_text *writer, uint32_t number, const char *data, size_t size);
/* Puts what `message` holds as a field, and empties it. */
void proto_put_message(thal_text *writer, uint32_t number, thal_text *message);

#endif
