/* Explains broken JSON. The parser only says that a document is bad, so this reads it again. */
#ifndef THAL_JSON_SYNTAX_H
#define THAL_JSON_SYNTAX_H

#include "base/status.h"

/* THAL_OK, or THAL_INVALID_ARG with the line, column, cause and fix of the first fault. */
THAL_MUST_USE thal_status thal_json_check_syntax(const char *text, size_t size);

/* How many bytes a leading byte order mark takes: 3 or 0. */
size_t thal_json_bom_size(const char *text, size_t size);

#endif
