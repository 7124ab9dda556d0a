#ifndef THAL_BASE64_H
#define THAL_BASE64_H

#include <stdbool.h>
#include <stddef.h>

/* `out_bytes` needs room for `size` bytes, and may be `text` itself. Padding is optional and line
 * breaks are skipped. False if it is not base64. */
bool thal_base64_decode(const char *text, size_t size, char *out_bytes, size_t *out_size);

#endif
