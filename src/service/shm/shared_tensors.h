/* Moves a request's tensors out of and into clients' shared memory, on the calling thread. */
#ifndef THAL_SERVICE_SHM_SHARED_TENSORS_H
#define THAL_SERVICE_SHM_SHARED_TENSORS_H

#include "service/state.h"

/* Whether the copying would hold up an event loop. Any copy to or from a GPU would. */
bool thal_shared_tensors_should_offload(thal_service *service, const thal_request *request);

/* Before validation: copies the inputs into buffers that the budget counts, and checks and holds
 * the regions of the outputs. */
THAL_MUST_USE thal_status thal_shared_tensors_read(thal_service *service, thal_request *request);

/* Leaves each output that it has written without data, and marked THAL_MEMORY_SHARED; or turns the
 * response into an error. */
void thal_shared_tensors_write(const thal_request *request, thal_response *response);

#endif
