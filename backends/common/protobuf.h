/* Just enough of the protobuf wire format for model files. Reading allocates nothing: what is read
 * points into the message. */
#ifndef THAL_COMMON_PROTOBUF_H
#define THAL_COMMON_PROTOBUF_H

#include "base/text.h"
#include "base/view.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A message or a string is a thal_view, whose `data` is NULL if it is absent. */

int proto_bytes_compare(thal_view a, thal_view b);

typedef struct proto_field {
    uint64_t number;
    uint64_t integer;
    thal_view bytes;    /* Absent unless the field is a string or a message. */
    thal_view encoding; /* All of it, from its tag on. */
} proto_field;

/* Moves *rest past its first field. False at the end, and at a broken field. */
bool proto_take(thal_view *rest, proto_field *out_field);

/* Whether the message's own fields are whole. The readers take a broken field as its end. */
bool proto_is_whole(thal_view message);

/* Moves *rest past the next string or message of that field number. */
bool proto_next(thal_view *rest, uint32_t number, thal_view *out_value);

#define PROTO_EACH(item, message, number)                                                          \
    for (thal_view item##_rest = (message), item; proto_next(&item##_rest, number, &(item));)

thal_view proto_find(thal_view message, uint32_t number);
uint64_t proto_integer(thal_view message, uint32_t number);
size_t proto_count(thal_view message, uint32_t number);

/* The fields of a map's entry. */
enum {
    PROTO_MAP_KEY = 1,
    PROTO_MAP_VALUE = 2,
};

thal_view proto_lookup(thal_view message, uint32_t number, const char *key);

void proto_put_integer(thal_text *writer, uint32_t number, uint64_t value);
void proto_put_double(thal_text *writer, uint32_t number, double value);
void proto_put_bytes(thal_text *writer, uint32_t number, const char *data, size_t size);
/* Puts what `message` holds as a field, and empties it. */
void proto_put_message(thal_text *writer, uint32_t number, thal_text *message);

#endif
