/* A model in XGBoost or LightGBM. Both predict from many threads at once, so a model's instances
 * share one booster.
 *
 * The libraries are held to one thread a call. OpenMP would keep a spinning team for every thread
 * that ever called them, sized by the machine and not by the cgroup. predict.c divides large
 * batches instead. */
#ifndef THAL_FIL_FOREST_H
#define THAL_FIL_FOREST_H

#include "api.h"
#include "base/arena.h"
#include "base/text.h"
#include "base/try.h"
#include "os/symbols.h"
#include "json/json.h"

#include <thalassa/backend.h>

typedef struct fil_forest fil_forest;

typedef enum fil_quantity {
    FIL_SCORES,        /* After the objective's transform: `score_count` a row. */
    FIL_CONTRIBUTIONS, /* SHAP values and the bias: `score_count` * (`feature_count` + 1) a row. */
} fil_quantity;

#define FIL_MATRIX "input__0"

/* From here up, FP32 cannot hold every integer. */
#define FIL_FP32_INTEGER_LIMIT 0x1p24F

/* What the library is given: row-major, with each category as its code. */
typedef struct fil_rows {
    const char *data;
    size_t count;
    size_t value_size; /* That of a float, or of a double for an engine that `reads_doubles`. */
} fil_rows;

typedef struct fil_category {
    const char *text; /* NULL in a column of numbers. */
    size_t size;
    long double number; /* Holds any int64_t exactly. */
    size_t code;
} fil_category;

typedef struct fil_column {
    const char *name;
    thal_datatype datatype;   /* What clients are asked for. */
    fil_category *categories; /* Sorted by value. NULL unless it was a pandas category column. */
    size_t category_count;
    bool negative_is_missing; /* As a code. */
    bool needs_every_digit;   /* A large integer that FP32 has rounded can change the answer. */
} fil_column;

/* The FP32 values that stand for numbers on both sides of a split. */
typedef struct fil_splits {
    thal_text keys;  /* Of uint64_t: a column's index and a float's bits. Sorted once sealed. */
    uint8_t *filter; /* A bit for each key's hash, so that most values need no search. */
    unsigned filter_shift;
} fil_splits;

typedef struct fil_engine {
    const char *library_name;
    bool reads_doubles; /* Otherwise it rounds every value to FP32 itself. */
    /* Sets the booster, its counts and its columns. `bytes` ends in a NUL past `size`, and may be
     * changed. */
    thal_status (*load)(fil_forest *self, char *bytes, size_t size);
    void (*unload)(fil_forest *self); /* Only if there is a booster. */
    thal_status (*predict)(const fil_forest *self, fil_quantity quantity, fil_rows rows,
                           float *out_values);
} fil_engine;

extern const fil_engine fil_xgboost;
extern const fil_engine fil_lightgbm;

/* What output__0 holds. */
typedef enum fil_answer {
    FIL_ANSWER_SCORES,
    FIL_ANSWER_CLASS,
    FIL_ANSWER_LABELS,             /* A 0 or a 1 for each score. */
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
    bool has_targets;    /* The scores are of separate targets or labels, not of rival classes. */
    float missing;       /* XGBoost: a value that means the same as NaN. */
    const char *requests[3]; /* XGBoost: how to ask for values, margins and contributions. */

    thal_arena arena;
    fil_column *columns; /* One for each feature. */
    bool has_names;      /* The file names the columns, and holds their categories' values. */
    fil_splits splits;

    bool is_flexible;    /* Inputs come in any datatype, and by name or as a matrix. */
    bool follows_triton; /* The config is Triton's: all trees count, and values pass unchecked. */
    fil_answer answer;
    float threshold;
    size_t thread_count;
    int64_t input_shape[2];
    int64_t output_shape[2];
    int64_t shap_shape[3];
    thal_tensor_spec outputs[2]; /* output__0, treeshap_output */
    thal_signature signature;
};

/* In a function with `api`: makes a list of api.h into the entries for fil_bind. */
#define FIL_SYMBOL(result, name, parameters) THAL_SYMBOL(#name, api->name)

/* file.c. Loading chooses the engine by the file's content. */
thal_status fil_load_file(fil_forest *self);

/* errors.c */
thal_status fil_bind(const fil_forest *self, const thal_symbol *symbols, size_t count);
thal_status fil_check_xgboost(const fil_forest *self, int result);
thal_status fil_fail_file(const fil_forest *self, const char *problem);
thal_status fil_fail_truncated(const fil_forest *self);
thal_status fil_fail_memory(const fil_forest *self);
void fil_ignore_log(const char *message);
/* Parses JSON that the model file holds into `arena`. */
thal_status fil_parse_json(const fil_forest *self, thal_arena *arena, const char *text, size_t size,
                           const thal_json **out_root);

/* settings.c. The first needs no model; the second reads the parameters and sets the signature. */
thal_status fil_read_mode(fil_forest *self);
thal_status fil_configure(fil_forest *self);
/* Leaves *value alone if the parameter is not set. */
thal_status fil_read_number(const fil_forest *self, const char *key, float *value);

/* columns.c. Creating checks the engine's counts. A column's values are strings or numbers, in
 * the order of their codes, and are copied. */
thal_status fil_create_columns(fil_forest *self);
thal_status fil_set_categories(fil_forest *self, fil_column *column, const thal_json *values,
                               size_t count);
/* The first category that is not below `sought`, or the end of them. */
const fil_category *fil_seek_category(const fil_column *column, const fil_category *sought);
int fil_compare_categories(const void *left, const void *right);
void fil_write_category(const fil_category *category, thal_text *json);
thal_status fil_describe_inputs(fil_forest *self);

/* lightgbm_columns.c */
thal_status fil_read_lightgbm_columns(fil_forest *self, const char *text, size_t size);

/* xgboost_columns.c */
thal_status fil_read_xgboost_columns(fil_forest *self);

/* splits.c. Sealing returns false when memory is short. */
void fil_splits_add(fil_splits *splits, size_t column, double threshold);
bool fil_splits_seal(fil_splits *splits);
/* Of one row's values from `first_column` on, the index of the first such one, or `count`. */
size_t fil_splits_find(const fil_splits *splits, size_t first_column, const float *values,
                       size_t count);
void fil_splits_deinit(fil_splits *splits);

/* rows.c. The caller frees *out_copy, also on failure; it is NULL if the input serves as it is. */
thal_status fil_read_rows(const fil_forest *self, const thal_run *run, fil_rows *out_rows,
                          void **out_copy);

/* predict.c */
size_t fil_values_per_row(const fil_forest *self, fil_quantity quantity);
thal_status fil_predict(const fil_forest *self, fil_quantity quantity, fil_rows rows,
                        float *out_values);
/* Sets this thread's OpenMP team size, and returns the one to put back: other backends share
 * both the thread and OpenMP. */
int fil_swap_openmp_threads(const fil_forest *self, int count);

#endif
