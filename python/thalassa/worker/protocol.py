"""The messages between the server and a worker. backends/python/protocol.h has the same numbers.

A message is a 32-bit length and a tuple in version 2 of the marshal format: its kind, then the
items named beside that kind below. Their parts are:

    tensor      (name, datatype, shape, data)
    data        bytes; or (offset, size, block) in inbound memory; or (offset, size) in outbound
    parameters  ((name, value), ...)
    spec        (name, datatype, shape or None, is optional)
    signature   (input specs, output specs, is repeatable, batching obstacle or None)
    place       three items: (kind, device), model file, backend settings as ((key, value), ...)
    error       None or (code, message)
    response    (error, tensors, parameters)
    trace       None or (trace id, context or None)
    request     (slot, id, tensors, output names, parameters, correlation id, flags, timeout, trace)
    call        (model, version, id, tensors, output names, parameters, correlation id, flags,
                 timeout, trace id or 0)
"""

VERSION = 4
MARSHAL_VERSION = 2
LARGEST_INLINE_TENSOR = 32 << 10
LARGEST_QUICK_ANSWER = 32 << 10

FD_WORK, FD_EVENTS, FD_REPORTS, FD_INBOUND, FD_OUTBOUND, FD_ANSWERS, FD_LIFELINE = range(3, 10)

# A byte for each slot, at the start of inbound memory.
# The worker reads these flags from shared memory, so they need no message and no thread that can
# take the GIL.
FLAG_CANCELLED = 1
FLAG_CONGESTED = 2

LOG_ERROR, LOG_WARNING = 0, 1
CODE_INTERNAL, CODE_CANCELLED = 2, 8

# To the main thread.
# VERSION, file, is a backend, model folder, version folder, config or None, may amend it,
# snapshot or "", is a restart, cores, is offered a GPU, the first instance's place
WORK_START = 0
WORK_INITIALIZE = 1  # config, model, version, instance, place, is concurrent
WORK_EXECUTE = 2  # requests, call depth, is slow to answer
WORK_FINALIZE = 3
WORK_EXECUTE_PREFETCHED = 4  # The same, run singly; the worker then writes a byte to FD_WORK.

# To the listening thread.
EVENT_RESPONSE = 0  # call number, response or None, is final
EVENT_ANSWER = 1  # question number, error, value
EVENT_PROBE = 2

# To the server.
# ((slot, response or None, is final or None to reschedule), ...), execute is done, its start, end
REPORT_RESPOND = 0
REPORT_RELEASE = 1  # block
REPORT_LOG = 2  # level, message
# config fields to replace or "", GPU obstacle or None, signature or None
REPORT_IMPORTED = 3
REPORT_INITIALIZED = 4  # has is_ready, can run a prefetched batch
REPORT_FAILED = 5  # why it cannot start
REPORT_PROBED = 6  # is ready
REPORT_CALL = 7  # call number, call, is streaming, call depth
REPORT_CALL_READ = 8  # call number
REPORT_CALL_CANCEL = 9  # call number
REPORT_CALL_ABANDON = 10  # call number
REPORT_IS_READY = 11  # question number, model, version
REPORT_LOAD = 12  # question number, model, config, files as tensors
REPORT_UNLOAD = 13  # question number, model, 1 to unload dependents
REPORT_SERIES_CREATE = 14  # question number, name, help, kind, labels, buckets
REPORT_SERIES_ADD = 15  # series, value
REPORT_SERIES_SET = 16  # series, value
REPORT_SERIES_VALUE = 17  # question number, series
REPORT_SERIES_CLOSE = 18  # series
REPORT_TRIM = 19  # bytes of outbound memory to give back; acknowledged like a message that uses it

# The first item of each of these is a number that the server's events repeat.
ANSWERED_REPORTS = (
    REPORT_CALL,
    REPORT_IS_READY,
    REPORT_LOAD,
    REPORT_UNLOAD,
    REPORT_SERIES_CREATE,
    REPORT_SERIES_VALUE,
)
REPORTS_ABOUT_A_CALL = (REPORT_CALL_READ, REPORT_CALL_CANCEL, REPORT_CALL_ABANDON)
