/* The steps of reading and completing a config, for the files of this folder. Until a config is
 * complete only its message is up to date, and any step may write to its store. */
#ifndef THAL_CONFIG_INTERNAL_H
#define THAL_CONFIG_INTERNAL_H

#include "base/checked.h"
#include "config/config.h"

typedef struct thal_config_state {
    thal_config config;
    thal_pb_store store;
    thal_config_options options;
    const char *origin;       /* What messages start with: the config file, or else the model. */
    const char *gpu_obstacle; /* Why the backend cannot use a GPU, or NULL. */
    bool is_limit_amended;    /* The backend, and not the user, set max_batch_size. */
    bool is_cpu_only;         /* The backend has no GPU support, so an idle GPU gets no warning. */
} thal_config_state;

static inline const thal_config_state *thal_config_state_of(const thal_config *config)
{
    return (const thal_config_state *)config;
}

/* Runs the next statement with `item` as each message of a repeated field. */
#define THAL_CONFIG_EACH(item, parent, field)                                                      \
    for (thal_config_cursor item##_cursor = {parent, field, 0, true}; item##_cursor.running;       \
         item##_cursor.running = false)                                                            \
        for (thal_pb item; thal_config_advance(&item##_cursor, &(item));)

typedef struct thal_config_cursor {
    thal_pb parent;
    const char *field;
    size_t index;
    bool running;
} thal_config_cursor;

static inline bool thal_config_advance(thal_config_cursor *cursor, thal_pb *out_item)
{
    if (cursor->index >= thal_pb_count(cursor->parent, cursor->field))
        return false;
    *out_item = thal_pb_child_at(cursor->parent, cursor->field, cursor->index++);
    return true;
}

/* Runs a check that does not depend on the earlier ones, whose outcome so far is in `status`. After
 * a failure it runs only for `every_problem`. */
#define THAL_CONFIG_ALSO(config, status, check)                                                    \
    do {                                                                                           \
        if (!(status) || thal_config_state_of(config)->options.every_problem)                      \
            (status) = thal_config_join(status, check);                                            \
    } while (0)

/* Takes both, either of which may be THAL_OK. */
THAL_MUST_USE thal_status thal_config_join(thal_status first, thal_status second);

/* Numbered like ModelInstanceGroup.Kind. */
enum {
    THAL_GROUP_AUTO,
    THAL_GROUP_GPU,
    THAL_GROUP_CPU,
    THAL_GROUP_MODEL,
};

/* Bounds the checks that compare each tensor of a list with the others. */
#define THAL_CONFIG_MOST_TENSORS 10000

/* config.c */
THAL_MUST_USE thal_status thal_config_create(const thal_schema *schema,
                                             const thal_config_options *options,
                                             thal_config_state **out_state);

/* messages.c: fails unless the file that `field` names stays inside the model's folder. */
THAL_MUST_USE thal_status thal_config_check_file_name(const thal_config *config, thal_pb message,
                                                      const char *field);

/* tables.c: once the tensors are built, sets `matrix` and each `any_datatype`. */
THAL_MUST_USE thal_status thal_config_settle_table(thal_config *config);

/* validate.c: what does not depend on the tensors or on max_batch_size. */
THAL_MUST_USE thal_status thal_config_validate(const thal_config *config);

/* schedulers.c: fills in the defaults of whichever scheduler is set, and checks it. */
THAL_MUST_USE thal_status thal_config_settle_scheduler(thal_config *config);

/* padding.c: once the tensors are built, marks those that are padded or trimmed. */
THAL_MUST_USE thal_status thal_config_settle_padding(thal_config *config);

/* instances.c */
THAL_MUST_USE thal_status thal_config_check_instances(const thal_config *config);
void thal_config_settle_instances(thal_config *config);

/* tensors.c: checks inputs, outputs, batch inputs and batch outputs, and builds their arrays. */
THAL_MUST_USE thal_status thal_config_build_tensors(thal_config *config);

/* labels.c */
THAL_MUST_USE thal_status thal_config_read_labels(thal_config *config, thal_pb output,
                                                  thal_config_tensor *tensor);

/* autocomplete.c. Every listed tensor must be in the signature. */
THAL_MUST_USE thal_status thal_config_autocomplete(thal_config *config,
                                                   const thal_signature *signature);

/* Before that: acts on THAL_AUTOMATIC_BATCHING, if the config has it. */
THAL_MUST_USE thal_status thal_config_read_automatic_batching(thal_config *config);

/* Whether the config lists tensors in this role, each with its data_type and dims. */
bool thal_config_spells_out(const thal_config *config, const char *role);

/* signature.c: names are checked before the tensors are built, and the rest after. */
THAL_MUST_USE thal_status thal_config_check_names(const thal_config *config,
                                                  const thal_signature *signature);
THAL_MUST_USE thal_status thal_config_check_signature(thal_config *config,
                                                      const thal_signature *signature);

/* One half of a signature. `role` is the config's field: "input" or "output". */
typedef struct thal_config_side {
    const char *role;
    bool is_input;
    const thal_tensor_spec *specs;
    size_t count;
} thal_config_side;
thal_config_side thal_config_side_of(const thal_signature *signature, bool is_input);
const thal_tensor_spec *thal_config_side_find(thal_config_side side, thal_view name);

/* Whether the config feeds this input of the model or takes this output, itself or through a
 * batch input, a sequence control or a sequence state. */
bool thal_config_mentions(const thal_config *config, thal_config_side side, const char *name);

/* The `dims` that suit a tensor of known rank: its shape less any batch dimension, never empty. */
const int64_t *thal_config_suitable_dims(const thal_tensor_spec *spec, bool batched,
                                         size_t *out_rank);

#endif
