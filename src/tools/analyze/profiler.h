/* Takes measurements: puts a variant on a server, applies a load and reads the gauges.
 * A server of its own is started afresh for each variant, so that memory and thread pools are that
 * variant's alone. Everything blocks. */
#ifndef THAL_ANALYZE_PROFILER_H
#define THAL_ANALYZE_PROFILER_H

#include "tools/analyze/server.h"
#include "tools/analyze/study.h"
#include "tools/client/client.h"

/* Start with `options` and `program` set, and the rest zeroed. */
typedef struct thal_profiler {
    const thal_analyze_options *options;
    const char *program; /* Becomes NULL, for this binary, if it proves to be no server. */

    thal_own_server server;
    thal_client_options client_options;
    thal_client *client;
    thal_variant loaded;
    bool is_loaded;
    bool is_warm;
    bool was_serving; /* The running server had the model before we came. */
    bool must_restore;
    bool announced;
} thal_profiler;

/* Loads the unchanged model, and sets study->config. Call thal_profiler_end whatever the result. */
THAL_MUST_USE thal_status thal_profiler_begin(thal_profiler *profiler, thal_study *study,
                                              thal_pb_store *store);

THAL_MUST_USE thal_status thal_profiler_measure(thal_profiler *profiler, const thal_study *study,
                                                thal_trial trial, thal_measurement *out_measured);

/* After a failed measurement: whether there is a server to try the next on. */
bool thal_profiler_is_usable(thal_profiler *profiler);

/* Ends its own server, or leaves a running one with the model as it was. */
void thal_profiler_end(thal_profiler *profiler, const thal_study *study);

#endif
