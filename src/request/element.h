/* One element of a tensor as a number, for any datatype but BYTES. It need not be aligned. */
#ifndef THAL_REQUEST_ELEMENT_H
#define THAL_REQUEST_ELEMENT_H

#include "request/datatype.h"

/* A long double holds every 64-bit integer exactly. */
long double thal_element_get(const void *element, thal_datatype datatype);

/* For an integer datatype, `value` must be a whole number that both it and INT64 can hold. */
void thal_element_set(void *element, thal_datatype datatype, double value);

#endif
