/* Reads a JSON document front to back, without building it. The dialect is json.h's.
 *
 * A cursor is a stream of values. Reading an array or an object enters it: its items come next,
 * and then a read returns false and the cursor is back in the parent. Broken JSON makes every
 * later read return false, so loops end by themselves, and closing the cursor reports it.
 *
 * A cursor stays on the thread that opened it. Several may be open at once. */
#ifndef THAL_JSON_CURSOR_H
#define THAL_JSON_CURSOR_H

#include "json/json.h"

/* Readable bytes that must follow the text. Their values do not matter. */
#define THAL_JSON_PADDING 64

/* The most arrays and objects that a cursor can have open. */
#define THAL_JSON_CURSOR_DEPTH 256

typedef struct thal_json_cursor thal_json_cursor;

/* Enters the document, which must be an array or an object and is borrowed until the cursor is
 * closed. *out_root tells which. On failure there is nothing to close. */
THAL_MUST_USE thal_status thal_json_open(const char *text, size_t size,
                                         thal_json_cursor **out_cursor, thal_json *out_root);
/* The same; THAL_UNAVAILABLE if the budget has no room for the parser. */
THAL_MUST_USE thal_status thal_json_open_within(const thal_json_limits *limits, const char *text,
                                                size_t size, thal_json_cursor **out_cursor,
                                                thal_json *out_root);

/* Takes the outcome of the caller's reading and returns it, unless the JSON is broken: that is
 * the deeper cause, and is returned instead. With THAL_OK, the root must have been left. */
THAL_MUST_USE thal_status thal_json_close(thal_json_cursor *cursor, thal_status status);

/* Reads the next item of the innermost open array or object, or leaves that and returns false.
 * Keys and strings have no final NUL and last until the cursor is closed. An array or object has
 * only its kind and key set. */
bool thal_json_next(thal_json_cursor *cursor, thal_json *out_value);

/* Checks and passes over the contents of `value`, which has just been read. */
void thal_json_skip(thal_json_cursor *cursor, const thal_json *value);

/* Leaves the array that has just been entered. Faster than skipping, but it checks nothing, so the
 * array must be read in another pass. */
void thal_json_jump(thal_json_cursor *cursor);

/* Once the root has been left, enters it again for another pass. Earlier strings become invalid. */
void thal_json_rewind(thal_json_cursor *cursor);

/* Inside an array: each reads up to `capacity` plain numbers in a row and returns how many. They
 * stop short of anything else, such as NaN, a nested array or the end, which thal_json_next takes.
 * Reals are rounded once, from the decimal text; those beyond a float become infinite. */
size_t thal_json_read_floats(thal_json_cursor *cursor, float *out_values, size_t capacity);
size_t thal_json_read_doubles(thal_json_cursor *cursor, double *out_values, size_t capacity);
size_t thal_json_read_integers(thal_json_cursor *cursor, int64_t *out_values, size_t capacity);

/* The bytes of text that are yet to be read, or a few more. */
size_t thal_json_remaining(const thal_json_cursor *cursor);

#endif
