#ifndef THAL_OS_LINUX_CGROUP_H
#define THAL_OS_LINUX_CGROUP_H

#include "os/os.h"

/* The limits of cgroup v1 or v2, the tightest from the process's group up to the root, with the
 * quota rounded up to whole cores. `root` is put before /proc and /sys, and is "" outside tests. */
thal_os_limits thal_cgroup_limits(const char *root);

#endif
