/* What decides when, and with which others, a model's requests run. */
#ifndef THAL_SCHEDULER_H
#define THAL_SCHEDULER_H

#include "request/request.h"

typedef struct thal_scheduler thal_scheduler;
struct thal_scheduler {
    /* From any thread; never blocks. Success takes the request, which may be answered before this
     * returns. On failure the caller keeps it and it is not answered. */
    thal_status (*submit)(thal_scheduler *scheduler, thal_request *request);

    /* From now on, run what is queued without waiting for a fuller batch. */
    void (*flush)(thal_scheduler *scheduler);

    /* Optional. Once every request has been answered, and before the model is closed: ends what
     * the scheduler itself runs on the model. Blocks for one batch. */
    void (*stop)(thal_scheduler *scheduler);

    /* Optional. For a cancelled request that it took, at the final response. Hold no lock. */
    void (*note_cancelled)(thal_scheduler *scheduler, const thal_request *request);

    /* Once every request has been answered and the model has been closed. Blocks briefly. */
    void (*destroy)(thal_scheduler *scheduler);

    /* The rest are only for the sequence batcher, and never block. A live sequence pins its model
     * version, so that it finishes there after an update. */

    /* Whether the request belongs to a sequence that is live here. */
    bool (*continues)(thal_scheduler *scheduler, const thal_request_body *body);
    /* Ends each sequence once its queued requests have been answered. */
    void (*end_sequences)(thal_scheduler *scheduler);
    /* The same for the one with the request's id. Answers nothing on the caller's thread. */
    void (*end_sequence)(thal_scheduler *scheduler, const thal_request_body *body);
    /* For shutdown: shortens the idle timeout while the backlog waits for slots. */
    void (*hurry_sequences)(thal_scheduler *scheduler);
};

#endif
