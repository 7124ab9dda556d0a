/* The messages between the server and a worker. python/thalassa/worker/protocol.py has the same
 * numbers, and says what each message holds.
 *
 * A message is a 32-bit length and a marshalled tuple that starts with its kind. */
#ifndef THAL_PYTHON_PROTOCOL_H
#define THAL_PYTHON_PROTOCOL_H

/* Raise it with any change to a message. WORK_START's first item and REPORT_FAILED never change. */
enum {
    PROTOCOL_VERSION = 4
};

/* The worker's descriptors, from 3 up. */
enum {
    FD_WORK,     /* To its main thread, which sends back a byte when a prefetched batch ends. */
    FD_EVENTS,   /* To its listening thread, which reads even while the model runs. */
    FD_REPORTS,  /* From it. The server sends back a byte when it has read outbound memory. */
    FD_INBOUND,  /* Memory that the server writes: request flags, then large tensors. */
    FD_OUTBOUND, /* Memory that the worker writes: the large tensors of one message. */
    FD_ANSWERS,  /* From it: small answers, which an event loop reads. See worker/answers.h. */
    FD_LIFELINE,
};

enum {
    WORK_START,
    WORK_INITIALIZE,
    WORK_EXECUTE,
    WORK_FINALIZE,
    WORK_EXECUTE_PREFETCHED,
};

enum {
    EVENT_RESPONSE,
    EVENT_ANSWER,
    EVENT_PROBE,
};

enum {
    REPORT_RESPOND,
    REPORT_RELEASE,
    REPORT_LOG,
    REPORT_IMPORTED,
    REPORT_INITIALIZED,
    REPORT_FAILED,
    REPORT_PROBED,
    REPORT_CALL,
    REPORT_CALL_READ,
    REPORT_CALL_CANCEL,
    REPORT_CALL_ABANDON,
    REPORT_IS_READY,
    REPORT_LOAD,
    REPORT_UNLOAD,
    REPORT_SERIES_CREATE,
    REPORT_SERIES_ADD,
    REPORT_SERIES_SET,
    REPORT_SERIES_VALUE,
    REPORT_SERIES_CLOSE,
    REPORT_TRIM,
};

/* Each open request has a slot. Inbound memory starts with one byte of these flags per slot. */
enum {
    FLAG_CANCELLED = 1,
    FLAG_CONGESTED = 2,
    SLOT_COUNT = 1 << 20,
};

enum {
    LARGEST_INLINE_TENSOR = 32 << 10,
    LARGEST_QUICK_ANSWER = 32 << 10,
    LARGEST_MESSAGE = 256 << 20,
};

#endif
