/* Whether the server, or one model, can serve. No thread waits for a model's own check, and no
 * answer waits for it for long; see model/probe.h. */
#ifndef THAL_SERVICE_READINESS_H
#define THAL_SERVICE_READINESS_H

#include "service/state.h"

/* Takes `status`. Runs once, on any thread, perhaps before the question returns. Must not block. */
typedef void thal_readiness_callback(void *context, thal_status status, bool ready);

/* Asks about one version, and an ensemble's steps; or about every model if `name` is NULL. The name
 * must last until the callback. Never blocks. */
void thal_readiness_ask(thal_service *service, const char *name, int64_t number,
                        thal_readiness_callback *callback, void *context);

#endif
