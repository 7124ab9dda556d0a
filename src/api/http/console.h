/* Serves the files of console/, which the build embeds. They hold nothing about this server: the
 * page gets its data from the API, as any client does. */
#ifndef THAL_API_HTTP_CONSOLE_H
#define THAL_API_HTTP_CONSOLE_H

#include "api/http/routes.h"

typedef struct thal_console_file {
    const char *name;
    const char *content_type;
    const unsigned char *bytes;
    size_t size;
} thal_console_file;

/* Ends with a NULL name. cmake/Console.cmake writes it. */
extern const thal_console_file thal_console_files[];

/* Answers with the file that the job names, or with the page if it names none. */
extern const thal_http_handler thal_http_console;
extern const thal_http_handler thal_http_openapi;

#endif
