/* Text files, as editors on any system save them. */
#ifndef THAL_OS_TEXT_FILE_H
#define THAL_OS_TEXT_FILE_H

#include "base/arena.h"
#include "base/status.h"

/* As thal_file_read, but UTF-16 with a byte order mark becomes UTF-8, the mark is dropped, and
 * every line end is "\n". Other bytes stay as they are. A NUL is refused. */
THAL_MUST_USE thal_status thal_text_file_read(thal_arena *arena, const char *path, size_t limit,
                                              char **out_text, size_t *out_size);

#endif
