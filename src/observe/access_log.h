/* One line of JSON for each HTTP request and gRPC call. Thread-safe. */
#ifndef THAL_ACCESS_LOG_H
#define THAL_ACCESS_LOG_H

#include "proto/message.h"

typedef struct thal_access_log thal_access_log;

/* All of it is borrowed, and may be any bytes. What is empty is left out. */
typedef struct thal_access {
    const char *protocol;
    const char *client;
    thal_view method;
    thal_view path;
    const char *model; /* May be NULL, as may `request_id`. */
    const char *request_id;
    int status; /* HTTP's or gRPC's. */
    uint64_t start_ns;
} thal_access;

/* Appends to the file at `path`, or to standard output for "-". */
THAL_MUST_USE thal_status thal_access_log_create(const char *path, thal_access_log **out_log);

/* Never blocks: another thread writes, and lines are dropped if it falls far behind. */
void thal_access_log_add(thal_access_log *log, const thal_access *access);

/* Its file stays open, and is flushed with the others (observe/log_file.h). Accepts NULL. */
void thal_access_log_destroy(thal_access_log *log);

#endif
