#ifndef THAL_OUTPUTS_H
#define THAL_OUTPUTS_H

#include "repository/version.h"
#include "request/response.h"

/* Turns what a model gave into what its client asked for: drops outputs that are undeclared or
 * unwanted, undoes `reshape` and classifies. A failure becomes the response's error.
 * An output that differs from its config passes with a warning, since Triton's users rely on that.
 */
void thal_outputs_prepare(thal_version *version, const thal_request *request,
                          thal_response *response);

#endif
