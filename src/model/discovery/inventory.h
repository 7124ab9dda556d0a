/* The backends that are installed, and the runtime that each would use. */
#ifndef THAL_MODEL_DISCOVERY_INVENTORY_H
#define THAL_MODEL_DISCOVERY_INVENTORY_H

#include "base/arena.h"
#include "model/discovery/library.h"

typedef struct thal_inventory_row {
    const char *backend;
    const char *title;
    /* Or "missing" or "broken". NULL if only thal_inventory_open can tell. */
    const char *version;
    const char *place;               /* Or what is wrong, and the fix. */
    const thal_framework *framework; /* NULL for a row about the plug-in itself. */
} thal_inventory_row;

/* A zeroed one is empty. Everything in it lives in `arena`. */
typedef struct thal_inventory {
    thal_inventory_row *rows;
    size_t count;
    const thal_runtime *runtime;
    thal_python_packages *packages;
    thal_arena arena;
} thal_inventory;

/* Lists the rows, and opens no library. Of `runtime`, which is borrowed, only the settings and the
 * backend directory are used. */
THAL_MUST_USE thal_status thal_inventory_take(thal_inventory *inventory,
                                              const thal_runtime *runtime);

/* Completes a row by loading its library into this process. */
THAL_MUST_USE thal_status thal_inventory_open(thal_inventory *inventory, thal_inventory_row *row);

#endif
