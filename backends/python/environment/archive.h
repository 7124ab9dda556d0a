/* Unpacks archived environments into a cache shared by all of a user's models and servers. */
#ifndef THAL_PYTHON_ARCHIVE_H
#define THAL_PYTHON_ARCHIVE_H

#include <limits.h>
#include <thalassa/backend.h>

/* Gives the folder that holds the contents of the archive at `path`, a resolved path. Blocks while
 * this call or another unpacks it. The folder stays until the caller closes *out_lease, a
 * descriptor that is above 0 on success and 0 on failure. */
thal_status python_archive_open(const thal_host *host, const char *path, char out_prefix[PATH_MAX],
                                int *out_lease);

#endif
