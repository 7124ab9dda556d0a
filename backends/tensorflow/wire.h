/* Just enough of the protobuf wire format to read TensorFlow's files and write its options.
 * Nothing is allocated: what is read points into the message. */
#ifndef THAL_TF_WIRE_H
#define THAL_TF_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A message or a string. `data` is NULL for one that is absent. */
typedef struct tf_bytes {
    const char *data;
    size_t size;
} tf_bytes;

/* The arguments of "%.*s". */
#define TF_SHOW(bytes) (int)(bytes).size, (bytes).data ? (bytes).data : ""

tf_bytes tf_bytes_of(const char *text);
int tf_bytes_compare(tf_bytes a, tf_bytes b);
bool tf_bytes_are(tf_bytes bytes, const char *text);

/* Whether the message's own fields are whole. The readers take a broken field as its end. */
bool tf_wire_is_whole(tf_bytes message);

/* Moves *rest past the next string or message of that field number. */
bool tf_wire_next(tf_bytes *rest, uint32_t number, tf_bytes *out_value);

#define TF_WIRE_EACH(item, message, number)                                                        \
    for (tf_bytes item##_rest = (message), item; tf_wire_next(&item##_rest, number, &(item));)

tf_bytes tf_wire_bytes(tf_bytes message, uint32_t number);
uint64_t tf_wire_integer(tf_bytes message, uint32_t number);
size_t tf_wire_count(tf_bytes message, uint32_t number);

/* The fields of a map's entry. */
enum {
    TF_MAP_KEY = 1,
    TF_MAP_VALUE = 2,
};

tf_bytes tf_wire_lookup(tf_bytes message, uint32_t number, const char *key);

/* For short messages of a size that is known to fit. */
typedef struct tf_writer {
    char data[120];
    size_t size;
} tf_writer;

void tf_wire_put_integer(tf_writer *writer, uint32_t number, uint64_t value);
void tf_wire_put_double(tf_writer *writer, uint32_t number, double value);
void tf_wire_put_bytes(tf_writer *writer, uint32_t number, const char *data, size_t size);

/* A list of names for a message, cut short when it is full. */
typedef struct tf_names {
    char text[512];
} tf_names;

void tf_names_add(tf_names *names, tf_bytes name);

#endif
