/* Looks fields up in the protobuf messages of model files. Nothing is allocated: a message or a
 * string is a view into its parent, with NULL `data` if it is absent. */
#ifndef THAL_COMMON_PROTOBUF_H
#define THAL_COMMON_PROTOBUF_H

#include "proto/wire.h"

/* False if one of the message's own fields is malformed. The other functions stop at such a
 * field. */
bool proto_is_whole(thal_view message);

/* Moves *rest past the next string or message of that field number. */
bool proto_next(thal_view *rest, uint32_t number, thal_view *out_value);

#define PROTO_EACH(item, message, number)                                                          \
    for (thal_view item##_rest = (message), item; proto_next(&item##_rest, number, &(item));)

/* Orders strings, for sorting and searching. */
int proto_bytes_compare(thal_view a, thal_view b);

/* The last value of a field. Unlike thal_wire_find, it tells an absent one from an empty one. */
thal_view proto_find(thal_view message, uint32_t number);
uint64_t proto_integer(thal_view message, uint32_t number);
size_t proto_count(thal_view message, uint32_t number);

/* The fields of a map's entry. */
enum {
    PROTO_MAP_KEY = 1,
    PROTO_MAP_VALUE = 2,
};

/* The value for `key` in a map field. */
thal_view proto_lookup(thal_view message, uint32_t number, const char *key);

#endif
