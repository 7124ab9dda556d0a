/* Gives each test of a group one store as its state. */
#ifndef THAL_PROTO_FIXTURE_H
#define THAL_PROTO_FIXTURE_H

#include "base/checked.h"
#include "proto/message.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

static inline int store_setup(void **state)
{
    thal_schema *schema;
    assert_null(thal_schema_create(&schema));
    *state = malloc(sizeof(thal_pb_store));
    assert_non_null(*state);
    thal_pb_store_init(*state, schema);
    return 0;
}

static inline int store_teardown(void **state)
{
    thal_pb_store *store = *state;
    thal_schema *schema = (thal_schema *)store->schema;
    thal_pb_store_deinit(store);
    thal_schema_destroy(schema);
    free(store);
    return 0;
}

static inline thal_pb read_config(void **state, const char *text)
{
    thal_pb pb = thal_pb_create(*state, "inference.ModelConfig");
    thal_status status = thal_pb_read_text(pb, "f", text, strlen(text));
    if (status)
        fail_msg("%s: %s", text, thal_status_message(status));
    return pb;
}

#endif
