/* The C face of libtorch, which has none of its own. bridge.cc is a library apart from the plug-in,
 * so that libtorch is opened only once it is known to be the right one and to be needed. */
#ifndef THAL_TORCH_BRIDGE_H
#define THAL_TORCH_BRIDGE_H

#include <thalassa/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct torch_module torch_module;

typedef enum torch_kind {
    TORCH_OTHER,
    TORCH_TENSOR,
    TORCH_STRINGS,     /* List[str] */
    TORCH_TENSOR_LIST, /* List[Tensor] */
    TORCH_TENSOR_DICT, /* Dict[str, Tensor] */
} torch_kind;

/* An argument of `forward`, or a value that it returns. Optional[T] has the kind of T. */
typedef struct torch_slot {
    const char *name; /* "" for a result. */
    const char *type; /* As Python writes it. */
    torch_kind kind;
    bool optional; /* It has a default, or may be None. */
} torch_slot;

typedef struct torch_interface {
    const torch_slot *arguments; /* Without `self`. */
    size_t argument_count;
    const torch_slot *results; /* The members of a tuple, or else the one value. */
    size_t result_count;
    bool writes_itself; /* `forward` assigns to an attribute, or changes one in place. */
    bool is_training;   /* It was saved in training mode, and `forward` looks at that. */
} torch_interface;

typedef enum torch_switch {
    TORCH_UNSET,
    TORCH_OFF,
    TORCH_ON,
} torch_switch;

typedef struct torch_options {
    int intra_op_threads;
    int default_inter_op_threads; /* Taken at the first run, unless a model has set its own. */
    bool inference_mode;
    bool optimize;
    torch_switch jit_executor, jit_profiling, tensor_fuser; /* Each holds for the whole process. */
} torch_options;

/* A position that stands for the entry of a Dict[str, Tensor] that has the tensor's name. */
#define TORCH_BY_NAME SIZE_MAX

typedef struct torch_call {
    const thal_run *run;
    const size_t *input_positions; /* Among the arguments, for each of run->inputs. */
    const size_t *output_positions;
    /* Borrows each output in turn. An error ends the call. */
    thal_status (*give)(void *context, const thal_tensor *output);
    void *context;
} torch_call;

/* Everything may block, and may be called from any thread, also at once for one module. */
typedef struct torch_bridge {
    /* The caller destroys *out_module. An error holds libtorch's own words. */
    thal_status (*load)(const thal_host *host, const char *path, const torch_options *options,
                        torch_module **out_module);
    void (*destroy)(torch_module *module);
    /* Lives as long as the module. */
    const torch_interface *(*interface)(const torch_module *module);
    thal_status (*forward)(torch_module *module, const torch_call *call);
    /* Returns the count that is in force, which can be set only once in a process. */
    int (*set_inter_op_threads)(int count);
    /* An address in libtorch's code. */
    void *landmark;
} torch_bridge;

__attribute__((visibility("default"))) const torch_bridge *torch_bridge_entry(void);

#ifdef __cplusplus
}
#endif

#endif
