/* Shared libraries that the server opens when it needs them, wherever this copy is installed.
 * Nothing here is compiled in: a build tree has the link PREFIX/THAL_DEPS_LINK to its
 * dependencies, and an installed copy has none. docs/guides/install.md has the layout. */
#ifndef THAL_OS_INSTALLED_H
#define THAL_OS_INSTALLED_H

#include "base/arena.h"

#define THAL_DEPS_LINK "thalassa-deps"

/* The path of the library `name` if it came with this copy, or NULL. */
const char *thal_installed_find_library(thal_arena *arena, const char *name);

/* As dlopen. The system's library comes before the bundled one, since it gets security updates. */
void *thal_installed_open_library(const char *name);

#endif
