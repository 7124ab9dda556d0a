/* A model in XGBoost or LightGBM. Both predict from many threads at once, so a model's instances
 * share one booster.
 *
 * The libraries are held to one thread a call. OpenMP would keep a spinning team for every thread
 * that ever called them, sized by the machine and not by the cgroup. predict.c divides large
 * batches instead. */
#ifndef THAL_FIL_FOREST_H
#define THAL_FIL_FOREST_H

#include "api.h"

#include <thalassa/backend.h>

typedef struct fil_forest fil_forest;

typedef enum fil_quantity {
    FIL_SCORES,        /* After the objective's transform: `score_count` a row. */
    FIL_CONTRIBUTIONS, /* SHAP values and the bias: `score_count` * (`feature_count` + 1) a row. */
} fil_quantity;

typedef struct fil_engine {
    const char *library_name;
    /* Sets the booster and its counts. `bytes` ends in a NUL past `size`, and may be changed. */
    thal_status (*load)(fil_forest *self, char *bytes, size_t size);
    void (*unload)(fil_forest *self); /* Only if there is a booster. */
    thal_status (*predict)(const fil_forest *self, fil_quantity quantity, const float *rows,
                           size_t row_count, float *out_values);
} fil_engine;

extern const fil_engine fil_xgboost;
extern const fil_engine fil_lightgbm;

/* What output__0 holds. */
typedef enum fil_answer {
    FIL_ANSWER_SCORES,
    FIL_ANSWER_CLASS,
    FIL_ANSWER_BOTH_PROBABILITIES, /* 1 - p and p, from a single score. */
} fil_answer;

struct fil_forest {
    const thal_host *host;
    thal_model *model;
    const fil_engine *engine;
    void *library;
    union {
        xgboost_api xgboost;
        lightgbm_api lightgbm;
    };
    int (*openmp_get_threads)(void); /* Both NULL in a build without OpenMP. */
    void (*openmp_set_threads)(int);

    void *booster;
    size_t feature_count;
    size_t score_count;
    bool predicts_class; /* XGBoost's multi:softmax, whose scores we derive from its margins. */
    bool is_linear;      /* XGBoost's gblinear, which cannot predict in place. */

    fil_answer answer;
    float threshold;
    size_t thread_count;
    int64_t input_shape[2];
    int64_t output_shape[2];
    int64_t shap_shape[3];
    thal_tensor_spec specs[3]; /* input__0, output__0, treeshap_output */
    thal_signature signature;
};

#define FIL_TRY(expression)                                                                        \
    do {                                                                                           \
        thal_status fil_try_status = (expression);                                                 \
        if (fil_try_status)                                                                        \
            return fil_try_status;                                                                 \
    } while (0)

/* In a function with `self` and `api`: looks up one entry of a list in api.h. */
#define FIL_BIND(result, name, parameters) FIL_TRY(fil_find(self, #name, (void **)&api->name));

/* file.c. Loading chooses the engine by the file's content. */
thal_status fil_load_file(fil_forest *self);
thal_status fil_find(const fil_forest *self, const char *name, void **out_function);
thal_status fil_fail_truncated(const fil_forest *self);
thal_status fil_fail_memory(const fil_forest *self);
void fil_ignore_log(const char *message);

/* settings.c. The first needs no model; the second reads the parameters and sets the signature. */
thal_status fil_check_model_type(const fil_forest *self);
thal_status fil_configure(fil_forest *self);

/* predict.c */
size_t fil_values_per_row(const fil_forest *self, fil_quantity quantity);
thal_status fil_predict(const fil_forest *self, fil_quantity quantity, const float *rows,
                        size_t row_count, float *out_values);
/* Sets this thread's OpenMP team size, and returns the one to put back: other backends share
 * both the thread and OpenMP. */
int fil_swap_openmp_threads(const fil_forest *self, int count);

#endif
