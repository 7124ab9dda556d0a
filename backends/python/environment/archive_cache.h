/* The folders that archives are unpacked into. Safe across threads and processes. */
#ifndef THAL_PYTHON_ARCHIVE_CACHE_H
#define THAL_PYTHON_ARCHIVE_CACHE_H

#include <limits.h>
#include <thalassa/backend.h>

/* Finds or makes the entry for the archive as it is now, and removes entries that are out of date
 * and unused. Nobody removes this one until *out_lease (0 on failure) is closed. Blocks. */
thal_status python_cache_claim(const thal_host *host, const char *archive, char out_entry[PATH_MAX],
                               int *out_lease);

/* Opens `folder`/`name`, creating it, and flocks it. Returns a descriptor above 2, or -1. */
int python_cache_lock(const char *folder, const char *name, int operation);

/* Removes as much of a tree as it can, following no link. */
void python_cache_remove(const char *path);

#endif
