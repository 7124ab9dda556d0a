/* A TorchScript model on libtorch. model.py does the same in the Python worker, by the same rules.
 */
#ifndef THAL_TORCH_SCRIPT_H
#define THAL_TORCH_SCRIPT_H

#include "bridge.h"
#include "common/division.h"

#include "base/arena.h"

#include <stdatomic.h>

/* A tensor of the config, and its place among forward's arguments or results. */
typedef struct torch_binding {
    const char *name;
    const char *data_type; /* As in a config, or NULL if the config does not say. */
    size_t position;
} torch_binding;

typedef struct torch_bindings {
    torch_binding *items;
    size_t count;
} torch_bindings;

typedef struct torch_model {
    const thal_host *host;
    thal_model *model;
    const thal_model_info *info;
    thal_arena arena;
    const torch_bridge *bridge;
    torch_options options;
    torch_switch weight_sharing;
    torch_module *module;
    atomic_bool module_is_taken;
    const torch_interface *interface;
    torch_bindings inputs, outputs;
} torch_model;

#define TORCH_TRY(expression)                                                                      \
    do {                                                                                           \
        thal_status torch_try_status = (expression);                                               \
        if (torch_try_status)                                                                      \
            return torch_try_status;                                                               \
    } while (0)

static inline thal_status torch_fail_memory(const thal_host *host)
{
    return host->fail(THAL_UNAVAILABLE, "the server is out of memory");
}

/* library.c. Fails unless libtorch is the build that the bridge was compiled for. Both stay open.
 */
thal_status torch_open_bridge(const thal_host *host, thal_model *model,
                              const torch_bridge **out_bridge);

/* options.c. Sets `options` and `weight_sharing`. */
thal_status torch_read_options(torch_model *self);

/* files.c. Loads another copy of the model's file, or says what the file is instead. */
thal_status torch_load_module(const torch_model *self, torch_module **out_module);

/* names.c. Sets `inputs` and `outputs` from the config and `interface`. */
thal_status torch_bind_names(torch_model *self);
const torch_binding *torch_find_binding(const torch_bindings *bindings, const char *name);

#endif
