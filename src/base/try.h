#ifndef THAL_BASE_TRY_H
#define THAL_BASE_TRY_H

#include "thalassa/types.h"

/* Returns from the calling function if `expression` gives a failure. */
#define THAL_TRY(expression)                                                                       \
    do {                                                                                           \
        thal_status thal_try_status = (expression);                                                \
        if (thal_try_status)                                                                       \
            return thal_try_status;                                                                \
    } while (0)

#endif
