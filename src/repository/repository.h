/* The models that the server knows, by name. Thread-safe. */
#ifndef THAL_REPOSITORY_H
#define THAL_REPOSITORY_H

#include "repository/loader.h"

typedef struct thal_repository thal_repository;

/* The loader is copied; what it points to must outlive the repository. */
THAL_MUST_USE thal_status thal_repository_create(const thal_loader *loader,
                                                 thal_repository **out_repository);

/* Once: finds the models and loads them in parallel, and then each ensemble after its steps.
 * Blocks. Fails only on a bad path. */
THAL_MUST_USE thal_status thal_repository_load_all(thal_repository *repository,
                                                   const char *const *paths, size_t path_count,
                                                   bool loose, uint32_t thread_count);

/* Blocks until every version is unpinned and unloaded. */
void thal_repository_unload_all(thal_repository *repository);

void thal_repository_destroy(thal_repository *repository); /* Accepts NULL. */

/* Finds a loaded version, or the highest one, and pins it. Never blocks. */
THAL_MUST_USE thal_status thal_repository_acquire(thal_repository *repository, const char *name,
                                                  int64_t number, thal_version **out_version);

/* Pinned versions, by name and then by number. */
typedef struct thal_version_list {
    thal_version **versions;
    size_t count;
} thal_version_list;

/* Every loaded version of one model, or of all if `name` is NULL. */
THAL_MUST_USE thal_status thal_repository_acquire_all(thal_repository *repository, const char *name,
                                                      thal_version_list *out_list);
void thal_version_list_release(thal_version_list *list);

/* How many models are not loaded. */
size_t thal_repository_failed_count(thal_repository *repository);

/* Fills an inference.RepositoryIndexResponse. */
void thal_repository_index(thal_repository *repository, bool only_ready, thal_pb out_index);

#endif
