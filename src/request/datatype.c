#include "request/datatype.h"

#include "base/checked.h"

#include <string.h>

static const struct datatype {
    const char *name;
    const char *config_name;
    size_t size;
} datatypes[] = {
    [THAL_TYPE_INVALID] = {"INVALID", "TYPE_INVALID", 0},
    [THAL_TYPE_BOOL] = {"BOOL", "TYPE_BOOL", 1},
    [THAL_TYPE_UINT8] = {"UINT8", "TYPE_UINT8", 1},
    [THAL_TYPE_UINT16] = {"UINT16", "TYPE_UINT16", 2},
    [THAL_TYPE_UINT32] = {"UINT32", "TYPE_UINT32", 4},
    [THAL_TYPE_UINT64] = {"UINT64", "TYPE_UINT64", 8},
    [THAL_TYPE_INT8] = {"INT8", "TYPE_INT8", 1},
    [THAL_TYPE_INT16] = {"INT16", "TYPE_INT16", 2},
    [THAL_TYPE_INT32] = {"INT32", "TYPE_INT32", 4},
    [THAL_TYPE_INT64] = {"INT64", "TYPE_INT64", 8},
    [THAL_TYPE_FP16] = {"FP16", "TYPE_FP16", 2},
    [THAL_TYPE_FP32] = {"FP32", "TYPE_FP32", 4},
    [THAL_TYPE_FP64] = {"FP64", "TYPE_FP64", 8},
    [THAL_TYPE_BYTES] = {"BYTES", "TYPE_STRING", 0},
    [THAL_TYPE_BF16] = {"BF16", "TYPE_BF16", 2},
};

static const struct datatype *find(thal_datatype datatype)
{
    return &datatypes[(size_t)datatype < THAL_COUNT(datatypes) ? datatype : THAL_TYPE_INVALID];
}

const char *thal_datatype_name(thal_datatype datatype)
{
    return find(datatype)->name;
}

const char *thal_datatype_config_name(thal_datatype datatype)
{
    return find(datatype)->config_name;
}

thal_datatype thal_datatype_parse(const char *name, size_t size)
{
    for (size_t i = 1; i < THAL_COUNT(datatypes); i++) {
        if (strlen(datatypes[i].name) == size && memcmp(datatypes[i].name, name, size) == 0)
            return (thal_datatype)i;
    }
    return THAL_TYPE_INVALID;
}

size_t thal_datatype_size(thal_datatype datatype)
{
    return find(datatype)->size;
}
