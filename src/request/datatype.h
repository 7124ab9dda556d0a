#ifndef THAL_REQUEST_DATATYPE_H
#define THAL_REQUEST_DATATYPE_H

#include "thalassa/types.h"

/* The protocol's name, such as "FP32" or "BYTES"; "INVALID" for any unknown value. */
const char *thal_datatype_name(thal_datatype datatype);

/* The config's name, such as "TYPE_FP32" or "TYPE_STRING". */
const char *thal_datatype_config_name(thal_datatype datatype);

/* From the protocol's name; THAL_TYPE_INVALID if it is none. */
thal_datatype thal_datatype_parse(const char *name, size_t size);

/* Bytes an element; 0 for BYTES and for unknown values. */
size_t thal_datatype_size(thal_datatype datatype);

static inline bool thal_datatype_is_real(thal_datatype datatype)
{
    return datatype == THAL_TYPE_FP16 || datatype == THAL_TYPE_BF16 || datatype == THAL_TYPE_FP32 ||
           datatype == THAL_TYPE_FP64;
}

#endif
