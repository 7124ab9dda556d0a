/* `thalassa serve --example`: the model that every install has, and a request to try on it. */
#ifndef THAL_EXAMPLE_H
#define THAL_EXAMPLE_H

#include "cli/ports.h"
#include "model/runtime.h"

/* The example's repository. It is the ONNX one, unless ONNX Runtime is missing and NumPy is not. */
THAL_MUST_USE thal_status thal_example_find(thal_arena *arena, const thal_backend_setting *settings,
                                            size_t setting_count, const char **out_path);

/* Prints a curl line to standard output, if the HTTP port is open. */
THAL_MUST_USE thal_status thal_example_invite(thal_arena *arena, const thal_ports *ports);

#endif
