/* Protobuf messages, read and written by field name through upb's reflection.
 *
 * A thal_pb is a small value that points into a upb arena. Reading an absent message gives
 * defaults all the way down, so thal_pb_int(thal_pb_child(m, "a"), "b") needs no check. Naming a
 * field that the type lacks, or has with another type, is our own bug and asserts.
 * When memory runs short, writes do nothing and the store's `failed` is set: check it once.
 * Threading: any number of readers, or one writer for each store. */
#ifndef THAL_MESSAGE_H
#define THAL_MESSAGE_H

#include "base/status.h"
#include "base/text.h"
#include "base/view.h"

#include <upb/mem/alloc.h>

/* Every message type in src/proto/. Immutable, so thread-safe. */
typedef struct thal_schema thal_schema;

THAL_MUST_USE thal_status thal_schema_create(thal_schema **out_schema);
void thal_schema_destroy(thal_schema *schema);
const struct upb_DefPool *thal_schema_pool(const thal_schema *schema);

/* The serialized FileDescriptorSet that the schema is built from. */
extern const unsigned char thal_schema_bytes[];
extern const size_t thal_schema_size;

/* The memory of some messages. It must not move while they are in use. */
typedef struct thal_pb_store {
    upb_alloc allocator;
    size_t allowance; /* What the arena may still take from the heap. */
    const thal_schema *schema;
    struct upb_Arena *arena;
    bool failed;
    struct upb_Map *lines; /* Where text that was read into the store said what. May be NULL. */
} thal_pb_store;

void thal_pb_store_init(thal_pb_store *store, const thal_schema *schema);
void thal_pb_store_deinit(thal_pb_store *store);

typedef struct thal_pb {
    struct upb_Message *message; /* NULL if absent. */
    const struct upb_MessageDef *type;
    thal_pb_store *store;
} thal_pb;

/* An empty message of a type such as "inference.ModelConfig". */
thal_pb thal_pb_create(thal_pb_store *store, const char *type);

/* Merges wire bytes into the message. With `alias`, strings point into `bytes`.
 * Refuses one whose fields, apart from those strings, would take more than 16 MiB. */
THAL_MUST_USE thal_status thal_pb_decode(thal_pb pb, const void *bytes, size_t size, bool alias);
/* The wire bytes live in the message's store. */
THAL_MUST_USE thal_status thal_pb_encode(thal_pb pb, thal_view *out_bytes);
/* Makes `to` a deep copy of `from`, which has the same type and may be in another store. Line
 * numbers are copied too. */
void thal_pb_copy(thal_pb to, thal_pb from);
/* The same for one field. False if the type has none of that name, in snake or camel case. */
bool thal_pb_copy_field(thal_pb to, thal_pb from, const char *field);

/* Singular fields. The integer functions cover every integer type, bool and enums; a uint64
 * passes through them with its bits unchanged. `has` means set, non-default or non-empty. */
bool thal_pb_has(thal_pb pb, const char *field);
int64_t thal_pb_int(thal_pb pb, const char *field);
double thal_pb_double(thal_pb pb, const char *field);
thal_view thal_pb_view(thal_pb pb, const char *field);
/* A NUL-terminated copy in the store, which makes it a write; "" when memory is short. */
const char *thal_pb_string(thal_pb pb, const char *field);
/* The same for any view, such as a map's key. */
const char *thal_pb_keep(thal_pb pb, thal_view view);
thal_pb thal_pb_child(thal_pb pb, const char *field);

void thal_pb_clear(thal_pb pb, const char *field);
void thal_pb_set_int(thal_pb pb, const char *field, int64_t value);
void thal_pb_set_string(thal_pb pb, const char *field, const char *value); /* Copies. */
void thal_pb_set_bytes(thal_pb pb, const char *field, const char *bytes, size_t size);
/* The child, created if it is absent. */
thal_pb thal_pb_mutable(thal_pb pb, const char *field);

/* Repeated fields. `count` also counts a map. Children may be written to. */
size_t thal_pb_count(thal_pb pb, const char *field);
int64_t thal_pb_int_at(thal_pb pb, const char *field, size_t index);
double thal_pb_double_at(thal_pb pb, const char *field, size_t index);
thal_view thal_pb_view_at(thal_pb pb, const char *field, size_t index);
const char *thal_pb_string_at(thal_pb pb, const char *field, size_t index);
thal_pb thal_pb_child_at(thal_pb pb, const char *field, size_t index);

void thal_pb_add_int(thal_pb pb, const char *field, int64_t value);
void thal_pb_add_string(thal_pb pb, const char *field, const char *value); /* Copies. */
thal_pb thal_pb_add_child(thal_pb pb, const char *field);

/* Maps. Of the keys and of the values, only the one that the map's type has is set. */
typedef struct thal_pb_entry {
    size_t position; /* Start with a zeroed entry. */
    thal_view key;
    int64_t int_key;
    thal_view value;
    thal_pb child;
} thal_pb_entry;

/* Moves to the next entry, in no particular order. False at the end. */
bool thal_pb_next(thal_pb pb, const char *field, thal_pb_entry *entry);
/* For string keys and message values: the value, which is absent if there is no such key. */
thal_pb thal_pb_find(thal_pb pb, const char *field, const char *key);
/* The same, created if it is absent. */
thal_pb thal_pb_put(thal_pb pb, const char *field, const char *key);

/* The scalar at a path such as "input.0.name" or "parameters.key.string_value", as text in the
 * store (enums by name). NULL if the path leads nowhere or through an absent message.
 * A map's string keys are at "parameters.#0" and so on, in no particular order. */
const char *thal_pb_lookup(thal_pb pb, const char *path);

/* Appends the message as Triton's HTTP API prints it: field names as declared, enums by name,
 * defaults and empty lists present, absent messages left out, 64-bit integers as numbers. */
void thal_pb_write_json(thal_pb pb, thal_text *out_text);

/* Appends the message in protobuf's text format, laid out as people write a config.pbtxt. Defaults
 * are left out and maps are sorted. thal_pb_read_text reads it back equal. */
void thal_pb_write_text(thal_pb pb, thal_text *out_text);

/* Reads protobuf's JSON form into an empty message. */
THAL_MUST_USE thal_status thal_pb_read_json(thal_pb pb, const char *json, size_t size);
/* The same, passing over fields that the type lacks. */
THAL_MUST_USE thal_status thal_pb_read_known_json(thal_pb pb, const char *json, size_t size);

/* Reads protobuf's text format into an empty message. Failures start with `file`:line:column. */
THAL_MUST_USE thal_status thal_pb_read_text(thal_pb pb, const char *file, const char *text,
                                            size_t size);

/* The line of the text on which a field was first written; the message's own if `field` is NULL
 * or was not written; 0 if the message was not either. */
uint32_t thal_pb_line(thal_pb pb, const char *field);

#endif
