#ifndef THAL_UTF8_H
#define THAL_UTF8_H

#include <stddef.h>

/* How many leading bytes are valid UTF-8: `size` if all are. */
size_t thal_utf8_valid_prefix(const char *text, size_t size);

/* Overwrites each byte that is not part of valid UTF-8 with '?'. */
void thal_utf8_repair(char *text, size_t size);

#endif
