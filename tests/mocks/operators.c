/* A library of custom operators that has none, for ONNX Runtime, TensorFlow or ctypes to open. */
#include <stddef.h>

void *RegisterCustomOps(void *options, const void *api)
{
    (void)options, (void)api;
    return NULL;
}

int count_calls(void)
{
    static int calls;
    return ++calls;
}
