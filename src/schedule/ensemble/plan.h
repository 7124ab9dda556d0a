/* An ensemble's graph: checked once, from configs alone, and only read afterwards. */
#ifndef THAL_SCHEDULE_ENSEMBLE_PLAN_H
#define THAL_SCHEDULE_ENSEMBLE_PLAN_H

#include "config/config.h"
#include "config/name_order.h"
#include "request/name_map.h"
#include "request/request.h"

/* Carries one tensor to an input of a step, or to an output of the ensemble. */
typedef struct thal_ensemble_edge {
    const char *tensor; /* The ensemble's name for it. */
    size_t from;        /* The node that gives it, and what that node calls it. */
    const char *from_name;
    size_t to; /* The node that receives it, what that calls it, and the dims that it expects. */
    const char *name;
    const int64_t *dims;
    uint32_t rank;
    bool required;                            /* By a step, whose input is not optional. */
    const struct thal_ensemble_edge *sibling; /* The next edge that leaves `from`. */
} thal_ensemble_edge;

typedef struct thal_ensemble_node {
    size_t number; /* Its place among the config's steps, from 1. */
    const char *model_name;
    int64_t model_version;
    uint32_t max_batch_size;
    bool decoupled;
    bool model_recurs;      /* A later step uses the same model. */
    bool leads_to_sequence; /* It, or a step that depends on it, keeps sequences. */
    bool is_lined_up;       /* It keeps sequences, and reads a step that could reorder them. */
    size_t level;           /* How many decoupled steps its inputs have come through. */
    thal_ensemble_edge *inputs;
    size_t input_count;
    thal_wanted_output *outputs;
    size_t output_count;
    const thal_ensemble_edge *readers; /* The first edge that leaves it. */
} thal_ensemble_node;

/* The first node stands for the request and the last for the response. Between them are the steps,
 * each after all that it reads from. Decoupled steps lie on one path, since streams cannot be
 * joined: so the nodes of one level all see the same stream. */
typedef struct thal_ensemble_plan {
    const char *name;
    thal_ensemble_node *nodes;
    size_t node_count;
    thal_ensemble_edge *edges;
    size_t edge_count;
    const thal_named *output_order; /* Of the last node's inputs, in a response. */
    thal_name_map outputs;          /* Those edges, by name. */
    bool decoupled;
    size_t lined_up_count; /* Of nodes. */
    uint32_t max_inflight; /* For each step, over all requests. 0 for no limit. */
} thal_ensemble_plan;

/* `config` is complete, and `models` has the complete config of each step, in the order written;
 * those are read only during the call. The plan lives in the arena of `config`, which inherits its
 * transaction policy, its missing labels and `has_sequence_step` from the steps. */
THAL_MUST_USE thal_status thal_ensemble_plan_build(thal_config *config,
                                                   const thal_config *const *models,
                                                   thal_ensemble_plan *out_plan);

/* Sets, for each edge of the zeroed `out_used`, whether the outputs that the request wants depend
 * on it. */
void thal_ensemble_plan_select(const thal_ensemble_plan *plan, const thal_request *request,
                               bool *out_used);

#endif
