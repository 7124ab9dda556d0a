/* Version 2 of Python's marshal format, as far as the worker's messages use it. Python reads and
 * writes it in C, with one call a message, and every Python 3 has it. */
#ifndef THAL_PYTHON_MARSHAL_H
#define THAL_PYTHON_MARSHAL_H

#include "base/arena.h"
#include "base/text.h"

/* Writing appends to a text, whose `failed` is checked once at the end. */
void marshal_none(thal_text *out);
void marshal_bool(thal_text *out, bool value);
void marshal_int(thal_text *out, int64_t value);
void marshal_uint(thal_text *out, uint64_t value);
void marshal_double(thal_text *out, double value);
void marshal_bytes(thal_text *out, const void *bytes, size_t size);
void marshal_string(thal_text *out, const char *string); /* NULL is None. */
void marshal_tuple(thal_text *out, size_t count);        /* Its items follow. */

/* Reading trusts nothing. After the first mismatch `failed` is set, and every read gives zero or
 * empty, so a caller checks once, before it acts on what it has read. */
typedef struct marshal_reader {
    const char *next;
    const char *end;
    thal_arena *arena; /* For strings. */
    bool failed;
} marshal_reader;

typedef enum marshal_kind {
    MARSHAL_OTHER,
    MARSHAL_NONE,
    MARSHAL_BOOL,
    MARSHAL_INT,
    MARSHAL_DOUBLE,
    MARSHAL_BYTES,
    MARSHAL_STRING,
    MARSHAL_SEQUENCE, /* A tuple or a list. */
} marshal_kind;

marshal_kind marshal_peek(const marshal_reader *in);

/* Reads a None if that is next. */
bool marshal_skip_none(marshal_reader *in);
bool marshal_read_bool(marshal_reader *in);
uint64_t marshal_read_uint(marshal_reader *in);
int64_t marshal_read_int(marshal_reader *in);
/* Any integer from -2^63 to 2^64 - 1, in two's complement. */
uint64_t marshal_read_wide(marshal_reader *in, bool *out_negative);
double marshal_read_double(marshal_reader *in);
/* Points into the message. */
const char *marshal_read_bytes(marshal_reader *in, size_t *out_size);
/* A copy in the arena. */
const char *marshal_read_string(marshal_reader *in);

/* Opens a sequence, and returns its length, which is at most the bytes that are left. */
size_t marshal_read_count(marshal_reader *in);
/* Opens a sequence that must have this length. */
void marshal_expect(marshal_reader *in, size_t count);
/* Opens a sequence, and allocates a zeroed item of `size` for each of its own. */
void *marshal_read_array(marshal_reader *in, size_t size, size_t *out_count);

#endif
