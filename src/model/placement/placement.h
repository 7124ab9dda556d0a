/* Decides whether a batch for a backend's `run` goes to an executor, or runs on the event loop that
 * formed it. Whoever holds an instance's batch may call these. */
#ifndef THAL_MODEL_PLACEMENT_PLACEMENT_H
#define THAL_MODEL_PLACEMENT_PLACEMENT_H

#include "model/model.h"
#include "model/placement/pace.h"

typedef enum thal_loop_consent {
    THAL_LOOP_REFUSED,
    THAL_LOOP_UNASKED, /* The config allows it. The backend is asked once runs have been quick. */
    THAL_LOOP_GRANTED,
} thal_loop_consent;

/* One instance's. */
typedef struct thal_placement {
    thal_loop_consent consent;
    thal_pace pace;
    bool is_on_loop;     /* These two are of the running batch. */
    uint32_t sized_rows; /* 0 if its rows do not tell its cost. */
    const void *loop;    /* These two are of its latest batch on a loop. */
    uint64_t turn_number;
} thal_placement;

/* Once the model's config is complete. */
thal_placement thal_placement_of(const thal_model *model, const thal_instance_info *info);

/* Whether the instance's batch should wait for the end of this thread's turn. */
bool thal_placement_prefers_loop(thal_instance *instance);

/* At the end of that turn: whether it runs here after all. If so, it must run at once. */
bool thal_placement_enter_loop(thal_instance *instance);

/* On an executor, before each batch. May block. */
void thal_placement_enter_executor(thal_instance *instance);

/* After the batch has run, in either place, and before its outputs are given away. */
void thal_placement_note_run(thal_instance *instance, bool has_failed);

#endif
