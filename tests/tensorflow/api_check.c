/* Compiles only if backends/tensorflow/api.h agrees with TensorFlow's own headers. */
#include <tensorflow/c/c_api.h>

#define THAL_TF_REAL_HEADERS
#include "api.h"

#define CHECK_FUNCTION(result, name, ...)                                                          \
    _Static_assert(__builtin_types_compatible_p(__typeof__(TF_##name), result(__VA_ARGS__)), #name);
TF_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_CONSTANT(name, value) _Static_assert((name) == (value), #name);
TF_CONSTANTS(CHECK_CONSTANT)

struct our_buffer {
    TF_BUFFER_FIELDS
};
struct our_output {
    TF_OUTPUT_FIELDS
};

#define CHECK_FIELD(ours, theirs, field)                                                           \
    _Static_assert(sizeof(struct ours) == sizeof(theirs) &&                                        \
                       offsetof(struct ours, field) == offsetof(theirs, field),                    \
                   #field)
CHECK_FIELD(our_buffer, TF_Buffer, data);
CHECK_FIELD(our_buffer, TF_Buffer, length);
CHECK_FIELD(our_buffer, TF_Buffer, data_deallocator);
CHECK_FIELD(our_output, TF_Output, oper);
CHECK_FIELD(our_output, TF_Output, index);

_Static_assert(sizeof(TF_TString) == TF_TSTRING_SIZE, "TF_TString");
_Static_assert(__builtin_types_compatible_p(TF_Code, unsigned), "TF_Code");
_Static_assert(__builtin_types_compatible_p(TF_DataType, unsigned), "TF_DataType");
