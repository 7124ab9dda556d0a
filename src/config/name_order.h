/* Triton keeps tensors in hash tables, whose order reaches programs that read them by position:
 * clients on bare gRPC stubs, and Python models that unpack request.inputs(). */
#ifndef THAL_NAME_ORDER_H
#define THAL_NAME_ORDER_H

#include <stddef.h>
#include <stdint.h>

typedef struct thal_named {
    const char *name;
    size_t index; /* The caller's own. */

    /* Scratch. */
    uint64_t hash;
    uint32_t next;
    uint32_t place;
} thal_named;

/* Rearranges `items` as such a table would yield them, had they been entered in the order given. */
void thal_name_order(thal_named *items, size_t count);

#endif
