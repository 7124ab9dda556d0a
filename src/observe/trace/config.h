/* What --trace-config and the trace API can set. */
#ifndef THAL_OBSERVE_TRACE_CONFIG_H
#define THAL_OBSERVE_TRACE_CONFIG_H

#include "base/arena.h"
#include "proto/message.h"

/* The settings that can change at run time, and differ between models. */
typedef enum thal_trace_key {
    THAL_TRACE_LEVEL,     /* 0, or the bits below. */
    THAL_TRACE_RATE,      /* One request in this many is traced. */
    THAL_TRACE_COUNT,     /* Traces still to take, or -1 for no end. */
    THAL_TRACE_FREQUENCY, /* Traces in each numbered file, or 0. */
    THAL_TRACE_KEY_COUNT,
} thal_trace_key;

enum {
    THAL_TRACE_TIMESTAMPS = 1,
    THAL_TRACE_TENSORS = 2,
};

typedef struct thal_trace_values {
    int64_t of[THAL_TRACE_KEY_COUNT];
} thal_trace_values;

/* Reads one value. A level's word is added to *value, which starts as 0. */
THAL_MUST_USE thal_status thal_trace_parse(thal_trace_key key, thal_view text, int64_t *value);

/* One --trace-config=[MODE,]KEY=VALUE. */
typedef struct thal_trace_setting {
    const char *mode; /* "" if there is none. */
    const char *key;
    const char *value;
    const char *old_flag; /* The deprecated flag that it stands for, or NULL. */
} thal_trace_setting;

typedef struct thal_trace_config {
    thal_trace_values values;
    bool opentelemetry;
    const char *file; /* "" if there is none. */

    const char *url;
    const char *public_url; /* Without a user and password. */
    const char **headers;   /* Each is "Name: value". */
    size_t header_count;
    thal_pair *resource;
    size_t resource_count;
    int64_t queue_size;
    int64_t delay_ms;
    int64_t batch_size;
} thal_trace_config;

/* Applies the defaults, OpenTelemetry's variables and then the settings in order. The config
 * borrows from the settings and the arena. */
THAL_MUST_USE thal_status thal_trace_config_read(const thal_trace_setting *settings, size_t count,
                                                 thal_arena *arena, thal_trace_config *out_config);

#endif
