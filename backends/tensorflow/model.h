/* A model in TensorFlow.
 *
 * Both formats come down to a graph and the steps that prepare a session for it: restoring the
 * checkpoint and running the init operations. The backend takes those steps itself. TensorFlow's
 * own loader would need a session to tell the signature, before the instances are known, and
 * cannot put a graph on a chosen GPU.
 *
 * Running a session is thread-safe, so the instances on one device share one. */
#ifndef THAL_TF_MODEL_H
#define THAL_TF_MODEL_H

#include "api.h"

#include "base/arena.h"
#include "base/checked.h"
#include "base/try.h"
#include "common/protobuf.h"

#include <thalassa/backend.h>

#include <pthread.h>

/* In place of a GPU's number. */
enum {
    TF_CPU = -1,
    TF_AS_SAVED = -2, /* Every device is visible, and the graph says what runs where. */
};

typedef struct tf_options {
    const char *tags; /* NULL for the default, as is the next. */
    const char *signature;
    const char *init_ops_file;
    int intra_threads; /* 0 for the default, as are the next two. */
    int inter_threads;
    int share_count;
    int jit_level;
    bool own_threads;
    bool soft_placement;
    bool mixed_precision;
    double gpu_memory_fraction;
} tf_options;

/* A string that the graph is given while a session is prepared: the path of a file. */
typedef struct tf_feed {
    const char *tensor;
    const char *text;
} tf_feed;

/* An operation to run once in each new session. */
typedef struct tf_step {
    const char *operation;
    const char *purpose; /* Completes "cannot ...". */
    struct tf_step *next;
} tf_step;

typedef struct tf_model {
    const thal_host *host;
    thal_model *model;
    const tf_api *api;
    thal_arena arena; /* What lasts as long as the model. It grows only in `load`. */
    tf_options options;

    const char *folder; /* Of a SavedModel; NULL for a GraphDef. */
    const char *file;
    TF_Graph *graph; /* With no device chosen. */
    tf_feed *feeds;
    size_t feed_count;
    tf_step *steps;
    bool lacks_checkpoint;
    bool has_side_effects;
    bool keeps_state; /* Each sequence has a session of its own. */

    /* For a GraphDef with a config, these hold what the config lists and are not reported. */
    thal_signature signature;
    bool is_described;
    const char **input_tensors; /* The graph's name for each of the signature's. */
    const char **output_tensors;

    pthread_mutex_t sessions_lock;
    struct tf_session *sessions;
} tf_model;

typedef struct tf_session {
    const tf_model *model;
    int device;
    int user_count;
    TF_Graph *graph; /* The model's; on a GPU, a copy. */
    bool owns_graph;
    TF_Session *session;
    struct tf_session *next;
} tf_session;

/* library.c. Opening sets `api`, which the whole process shares. */
thal_status tf_open_library(tf_model *self);
/* For callbacks that outlive their model. Only once a library has been opened. */
const tf_api *tf_shared_api(void);
void tf_release_buffer(thal_buffer *buffer);
/* Settles the sizes of the thread pools that all models share, if no model has yet. */
void tf_settle_threads(tf_model *self);
/* Takes `status`. `purpose` completes "cannot ...", or is NULL for a request's run. */
thal_status tf_check(const tf_model *self, TF_Status *status, const char *purpose);
thal_status tf_fail_memory(const tf_model *self);

/* From the arena, for a count that a file gives. */
static inline void *tf_keep(tf_model *self, size_t count, size_t size)
{
    return count <= INT32_MAX / size ? thal_arena_alloc(&self->arena, count, size) : NULL;
}

/* options.c */
thal_status tf_read_options(tf_model *self);
/* The caller deletes *out_options, also on failure. */
thal_status tf_session_options(const tf_model *self, int device, TF_SessionOptions **out_options);

/* init_ops.c. Adds the steps that TF_INIT_OPS_FILE lists. */
thal_status tf_read_init_ops(tf_model *self);

/* operations.c: opens each op_library_filename of the config. */
thal_status tf_load_custom_operations(const tf_model *self);

/* source.c */
typedef struct tf_source {
    char *memory;         /* The caller frees it, also on failure. */
    thal_view meta_graph; /* Absent for a GraphDef. */
    thal_view graph_def;
} tf_source;

/* Sets `folder` and `file`. */
thal_status tf_locate(tf_model *self);
/* The caller frees *out_memory, also on failure. A NUL follows its last byte. */
thal_status tf_read_file(const tf_model *self, const char *path, char **out_memory,
                         size_t *out_size);
thal_status tf_read_source(const tf_model *self, tf_source *out_source);

/* graph.c */
/* The caller deletes *out_graph, also on failure. */
thal_status tf_import(const tf_model *self, thal_view graph_def, int device, TF_Graph **out_graph);
/* `name` is "node" or "node:index". Gives a NULL `oper` if the graph has no such thing. */
TF_Output tf_find_tensor(const tf_model *self, TF_Graph *graph, const char *name);
static inline bool tf_is_same_tensor(TF_Output a, TF_Output b)
{
    return a.oper == b.oper && a.index == b.index;
}
TF_Operation *tf_find_operation(const tf_model *self, TF_Graph *graph, const char *name);
/* Appends to `steps`, if the graph has that operation. */
thal_status tf_add_step(tf_model *self, thal_view operation, const char *purpose);
/* Without a leading ^ and a trailing :index. */
thal_view tf_node_name(thal_view name);

/* A list of names for a message, cut short when it is full. */
typedef struct tf_names {
    char text[512];
} tf_names;

void tf_names_add(tf_names *names, thal_view name);

/* saved_model.c. Sets the signature, the feeds and the steps. */
thal_status tf_describe_saved_model(tf_model *self, thal_view meta_graph);

/* graph_signature.c */
thal_status tf_describe_graph(tf_model *self);

/* effects.c. Looks at all that the outputs depend on. */
typedef struct tf_effects {
    const char *writer; /* The type of an operation that has side effects, if there is one. */
    bool uses_variables;
} tf_effects;

thal_status tf_find_effects(tf_model *self, thal_view graph_def, tf_effects *out_effects);

/* session.c */
thal_status tf_count_gpus(const tf_model *self, int *out_count);
/* Gives a session that lasts until tf_close_sessions. Thread-safe. */
thal_status tf_join_session(tf_model *self, int device, tf_session **out_session);
void tf_close_sessions(tf_model *self);
/* The session of the sequence that has this state, which is made like `instance` at its start. */
thal_status tf_sequence_session(const tf_session *instance, thal_sequence_state *state,
                                const tf_session **out_session);
thal_status tf_run(const tf_session *session, thal_batch *batch, const thal_run *run);

/* values.c */
thal_datatype tf_to_datatype(TF_DataType type);
const char *tf_datatype_name(thal_datatype datatype);
thal_status tf_make_input(const tf_model *self, const thal_tensor *input, bool is_scalar,
                          TF_Tensor **out_tensor);
thal_status tf_make_text(const tf_model *self, const char *text, TF_Tensor **out_tensor);
/* Takes `tensor`. */
thal_status tf_give_output(const tf_model *self, thal_batch *batch, const char *name,
                           TF_Tensor *tensor);

#endif
