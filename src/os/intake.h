/* The queues that a request passes through before a scheduler sees it, such as event loops. Probing
 * them tells a client that has sent nothing from one whose request is still unread. Thread-safe. */
#ifndef THAL_OS_INTAKE_H
#define THAL_OS_INTAKE_H

#include "base/status.h"
#include "base/task.h"

typedef struct thal_intake thal_intake;

/* Has `queue` run the task after the work that it already has. */
typedef void thal_intake_post(void *queue, thal_task *task);

THAL_MUST_USE thal_status thal_intake_create(thal_intake **out_intake);

/* Once the queues have run all that was posted to them. Accepts NULL. */
void thal_intake_destroy(thal_intake *intake);

THAL_MUST_USE thal_status thal_intake_add(thal_intake *intake, thal_intake_post *post, void *queue);

/* Posts nothing from now on, so that the queues can be destroyed. Accepts NULL. */
void thal_intake_close(thal_intake *intake);

/* Returns a time at or after which every queue has run a probe: THAL_NEVER if there is no queue to
 * wait for. Then posts a new probe to each queue that has none waiting. */
uint64_t thal_intake_probe(thal_intake *intake);

#endif
