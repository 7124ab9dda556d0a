/* Divides a large batch between the calling thread and helpers that last only as long as it does.
 * All models together have fewer helpers than the server has cores. */
#include "forest.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    /* Fewer rows than this are done sooner than a thread starts. */
    LEAST_SCORE_ROWS = 512,
    LEAST_CONTRIBUTION_ROWS = 32,
    MOST_SHARES = 64,
};

/* NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): models share the cores. */
static atomic_size_t busy_helpers;

typedef struct share {
    const fil_forest *forest;
    fil_rows rows;
    float *values;
    thal_status status;
    pthread_t thread;
    fil_quantity quantity;
    bool has_thread;
} share;

int fil_swap_openmp_threads(const fil_forest *self, int count)
{
    if (!self->openmp_get_threads || !self->openmp_set_threads)
        return count;
    int before = self->openmp_get_threads();
    self->openmp_set_threads(count);
    return before;
}

size_t fil_values_per_row(const fil_forest *self, fil_quantity quantity)
{
    return self->score_count * (quantity == FIL_SCORES ? 1 : self->feature_count + 1);
}

static void *predict_share(void *context)
{
    share *part = context;
    const fil_forest *self = part->forest;
    int before = fil_swap_openmp_threads(self, 1);
    part->status = self->engine->predict(self, part->quantity, part->rows, part->values);
    fil_swap_openmp_threads(self, before);
    return NULL;
}

static size_t reserve_helpers(const fil_forest *self, fil_quantity quantity, size_t row_count)
{
    size_t worth =
        row_count / (quantity == FIL_SCORES ? LEAST_SCORE_ROWS : LEAST_CONTRIBUTION_ROWS);
    size_t cores = self->host->model_info(self->model)->cpu_count;
    size_t count = 0;
    for (; count + 1 < worth && count + 1 < self->thread_count && count + 1 < MOST_SHARES;
         count++) {
        if (atomic_fetch_add(&busy_helpers, 1) + 1 >= cores) {
            atomic_fetch_sub(&busy_helpers, 1);
            break;
        }
    }
    return count;
}

thal_status fil_predict(const fil_forest *self, fil_quantity quantity, fil_rows rows,
                        float *out_values)
{
    if (!rows.count)
        return THAL_OK;
    share parts[MOST_SHARES];
    size_t helpers = reserve_helpers(self, quantity, rows.count);
    for (size_t i = 0; i <= helpers; i++) {
        size_t first = rows.count * i / (helpers + 1);
        parts[i] = (share){.forest = self, .quantity = quantity, .rows = rows};
        parts[i].rows.data += first * self->feature_count * rows.value_size;
        parts[i].rows.count = rows.count * (i + 1) / (helpers + 1) - first;
        parts[i].values = out_values + first * fil_values_per_row(self, quantity);
        if (i)
            parts[i].has_thread = !pthread_create(&parts[i].thread, NULL, predict_share, &parts[i]);
    }
    thal_status status = THAL_OK;
    for (size_t i = 0; i <= helpers; i++) {
        if (parts[i].has_thread)
            pthread_join(parts[i].thread, NULL);
        else
            predict_share(&parts[i]);
        if (status)
            self->host->status_free(parts[i].status);
        else
            status = parts[i].status;
    }
    if (helpers)
        atomic_fetch_sub(&busy_helpers, helpers);
    return status;
}
