/* The types that the server and its backends share. Backends include backend.h instead.
 * A struct that is passed in arrays never changes; the others only gain fields at the end. */
#ifndef THALASSA_TYPES_H
#define THALASSA_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define THAL_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#else
#define THAL_PRINTF(format_index, first)
#endif

/* Why something failed. Front ends map these to HTTP and gRPC statuses. */
typedef enum thal_code {
    THAL_UNKNOWN = 1,
    THAL_INTERNAL,
    THAL_NOT_FOUND,
    THAL_INVALID_ARG,
    THAL_UNAVAILABLE,
    THAL_UNSUPPORTED,
    THAL_ALREADY_EXISTS,
    THAL_CANCELLED,
} thal_code;

/* THAL_OK, or an owned code and message: return it, hand it on or free it. */
typedef struct thal_error *thal_status;
#define THAL_OK ((thal_status)0)

typedef enum thal_log_level {
    THAL_LOG_ERROR,
    THAL_LOG_WARNING,
    THAL_LOG_INFO,
    THAL_LOG_VERBOSE,
} thal_log_level;

/* Numbered like DataType in model_config.proto. */
typedef enum thal_datatype {
    THAL_TYPE_INVALID,
    THAL_TYPE_BOOL,
    THAL_TYPE_UINT8,
    THAL_TYPE_UINT16,
    THAL_TYPE_UINT32,
    THAL_TYPE_UINT64,
    THAL_TYPE_INT8,
    THAL_TYPE_INT16,
    THAL_TYPE_INT32,
    THAL_TYPE_INT64,
    THAL_TYPE_FP16,
    THAL_TYPE_FP32,
    THAL_TYPE_FP64,
    THAL_TYPE_BYTES,
    THAL_TYPE_BF16,
} thal_datatype;

typedef enum thal_memory {
    THAL_MEMORY_HOST,
    THAL_MEMORY_SHARED,
    THAL_MEMORY_CUDA,
} thal_memory;

#define THAL_MAX_RANK 32

/* A reference count that keeps bytes alive. */
typedef struct thal_buffer thal_buffer;

/* A dense, row-major, little-endian array. Each BYTES element is a uint32 length and that many
 * bytes. `data` is a slice of `buffer`, is never written once shared, and may be unaligned.
 * Both may be NULL when `size` is 0. */
typedef struct thal_tensor {
    const char *name;
    thal_datatype datatype;
    uint32_t rank;
    const int64_t *shape;
    const void *data;
    size_t size;
    thal_buffer *buffer;
    thal_memory memory;
    int32_t device;
} thal_tensor;

/* Missing cells, for the backends that score tables. A missing float is NaN. The BYTES marker is
 * not valid UTF-8, so no text can be mistaken for it. */
#define THAL_MISSING_BYTES "\xff"
#define THAL_MISSING_INT64 INT64_MIN

/* One input or output as a model file declares it, batch dimension included. */
typedef struct thal_tensor_spec {
    const char *name;
    thal_datatype datatype; /* THAL_TYPE_INVALID if it is not a tensor that can be served. */
    int32_t rank;           /* -1 if unknown. */
    const int64_t *shape;   /* -1 for a variable dimension. */
    bool optional;          /* The model has a default for it. */
} thal_tensor_spec;

typedef struct thal_signature {
    const thal_tensor_spec *inputs;
    size_t input_count;
    const thal_tensor_spec *outputs;
    size_t output_count;
} thal_signature;

typedef enum thal_parameter_kind {
    THAL_PARAMETER_BOOL,
    THAL_PARAMETER_INT,
    THAL_PARAMETER_UINT,
    THAL_PARAMETER_DOUBLE,
    THAL_PARAMETER_STRING,
} thal_parameter_kind;

typedef struct thal_parameter {
    const char *name;
    thal_parameter_kind kind;
    union {
        bool boolean;
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
        const char *string;
    } as;
} thal_parameter;

typedef struct thal_wanted_output {
    const char *name;
    uint32_t class_count; /* Above 0, the answer holds that many top classes instead. */
    uint32_t tag;         /* The sender's own; the server does not read it. */
} thal_wanted_output;

#define THAL_LATEST_VERSION ((int64_t)-1)

enum {
    THAL_SEQUENCE_START = 1,
    THAL_SEQUENCE_END = 2,
};

/* What a request asks. */
typedef struct thal_request_body {
    const char *model_name;
    int64_t model_version; /* Or THAL_LATEST_VERSION. */
    const char *id;        /* "" if the client gave none. */
    thal_tensor *inputs;
    size_t input_count;
    thal_wanted_output *outputs; /* None means all. */
    size_t output_count;
    thal_parameter *parameters; /* Those not held in the fields below. */
    size_t parameter_count;
    uint64_t priority;         /* 1 is the highest, 0 the model's default. */
    uint64_t timeout_us;       /* The longest wait in a queue, 0 for the model's default. */
    uint64_t sequence_id;      /* 0 if there is none or it is a string. */
    const char *sequence_name; /* The id when it is a string, else NULL. */
    uint32_t sequence_flags;
    uint32_t call_depth;   /* 0 from a client, else one more than the request that led to it. */
    bool refuse_decoupled; /* The caller can take only one response. */
    /* The id of this request's trace, or 0. An `infer` that passes it on joins that trace. */
    uint64_t trace_id;
    /* Under OpenTelemetry, a JSON object with the W3C headers of its span. Otherwise NULL. */
    const char *trace_context;
    /* Set by the server, or NULL: indices into `inputs`, in the order that Triton lists them. */
    const size_t *input_order;
} thal_request_body;

/* One answer to a request: an error, or outputs. */
typedef struct thal_response_body {
    thal_status error;
    thal_tensor *outputs;
    size_t output_count;
    thal_parameter *parameters;
    size_t parameter_count;
} thal_response_body;

typedef enum thal_metric_kind {
    THAL_METRIC_COUNTER,
    THAL_METRIC_GAUGE,
    THAL_METRIC_HISTOGRAM,
} thal_metric_kind;

typedef struct thal_pair {
    const char *key;
    const char *value;
} thal_pair;

/* One Prometheus series. Equal names form a family, and must agree in kind. */
typedef struct thal_metric_spec {
    const char *name;
    const char *help;
    thal_metric_kind kind;
    const thal_pair *labels;
    size_t label_count;
    const double *buckets; /* Ascending upper bounds, for a histogram. */
    size_t bucket_count;
} thal_metric_spec;

#endif
