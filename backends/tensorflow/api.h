/* The part of TensorFlow's C interface that the backend calls, declared here so that it builds
 * without TensorFlow. tests/tensorflow/api_check.c holds it against the real headers. */
#ifndef THAL_TF_API_H
#define THAL_TF_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct TF_DeviceList TF_DeviceList;
typedef struct TF_Graph TF_Graph;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
typedef struct TF_Library TF_Library;
typedef struct TF_Operation TF_Operation;
typedef struct TF_Session TF_Session;
typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Tensor TF_Tensor;
typedef struct TF_TString TF_TString;

typedef void tf_deallocator(void *data, size_t size, void *context);

#define TF_BUFFER_FIELDS                                                                           \
    const void *data;                                                                              \
    size_t length;                                                                                 \
    void (*data_deallocator)(void *data, size_t length);

#define TF_OUTPUT_FIELDS                                                                           \
    TF_Operation *oper;                                                                            \
    int index;

/* Each constant that is used, with its value. */
#define TF_CONSTANTS(X)                                                                            \
    X(TF_OK, 0)                                                                                    \
    X(TF_INVALID_ARGUMENT, 3)                                                                      \
    X(TF_RESOURCE_EXHAUSTED, 8)                                                                    \
    X(TF_OUT_OF_RANGE, 11)                                                                         \
    X(TF_FLOAT, 1)                                                                                 \
    X(TF_DOUBLE, 2)                                                                                \
    X(TF_INT32, 3)                                                                                 \
    X(TF_UINT8, 4)                                                                                 \
    X(TF_INT16, 5)                                                                                 \
    X(TF_INT8, 6)                                                                                  \
    X(TF_STRING, 7)                                                                                \
    X(TF_INT64, 9)                                                                                 \
    X(TF_BOOL, 10)                                                                                 \
    X(TF_BFLOAT16, 14)                                                                             \
    X(TF_UINT16, 17)                                                                               \
    X(TF_HALF, 19)                                                                                 \
    X(TF_UINT32, 22)                                                                               \
    X(TF_UINT64, 23)

enum {
    TF_TSTRING_SIZE = 24,
    TF_TENSOR_ALIGNMENT = 64,
};

#ifndef THAL_TF_REAL_HEADERS
typedef struct TF_Status TF_Status;
typedef struct TF_Buffer {
    TF_BUFFER_FIELDS
} TF_Buffer;
typedef struct TF_Output {
    TF_OUTPUT_FIELDS
} TF_Output;
typedef unsigned TF_Code;
typedef unsigned TF_DataType;
#define TF_DEFINE_CONSTANT(name, value) name = (value),
enum {
    TF_CONSTANTS(TF_DEFINE_CONSTANT)
};
#endif

/* X(result, name without TF_, parameters...) */
// clang-format off
#define TF_FUNCTIONS(X)                                                                            \
    X(const char *, Version, void)                                                                 \
    X(TF_Status *, NewStatus, void)                                                                \
    X(void, DeleteStatus, TF_Status *)                                                             \
    X(TF_Code, GetCode, const TF_Status *)                                                         \
    X(const char *, Message, const TF_Status *)                                                    \
    X(TF_Buffer *, NewBuffer, void)                                                                \
    X(void, DeleteBuffer, TF_Buffer *)                                                             \
    X(TF_Library *, LoadLibrary, const char *, TF_Status *)                                        \
    X(void, DeleteLibraryHandle, TF_Library *)                                                     \
    X(TF_Graph *, NewGraph, void)                                                                  \
    X(void, DeleteGraph, TF_Graph *)                                                               \
    X(TF_ImportGraphDefOptions *, NewImportGraphDefOptions, void)                                  \
    X(void, DeleteImportGraphDefOptions, TF_ImportGraphDefOptions *)                               \
    X(void, ImportGraphDefOptionsSetDefaultDevice, TF_ImportGraphDefOptions *, const char *)       \
    X(void, GraphImportGraphDef, TF_Graph *, const TF_Buffer *, const TF_ImportGraphDefOptions *,  \
      TF_Status *)                                                                                 \
    X(TF_Operation *, GraphOperationByName, TF_Graph *, const char *)                              \
    X(TF_Operation *, GraphNextOperation, TF_Graph *, size_t *)                                    \
    X(void, GraphGetOpDef, TF_Graph *, const char *, TF_Buffer *, TF_Status *)                     \
    X(int, GraphGetTensorNumDims, TF_Graph *, TF_Output, TF_Status *)                              \
    X(void, GraphGetTensorShape, TF_Graph *, TF_Output, int64_t *, int, TF_Status *)               \
    X(const char *, OperationName, TF_Operation *)                                                 \
    X(const char *, OperationOpType, TF_Operation *)                                               \
    X(int, OperationNumInputs, TF_Operation *)                                                     \
    X(int, OperationNumOutputs, TF_Operation *)                                                    \
    X(int, OperationOutputNumConsumers, TF_Output)                                                 \
    X(TF_DataType, OperationOutputType, TF_Output)                                                 \
    X(TF_SessionOptions *, NewSessionOptions, void)                                                \
    X(void, DeleteSessionOptions, TF_SessionOptions *)                                             \
    X(void, SetConfig, TF_SessionOptions *, const void *, size_t, TF_Status *)                     \
    X(TF_Session *, NewSession, TF_Graph *, const TF_SessionOptions *, TF_Status *)                \
    X(TF_Session *, LoadSessionFromSavedModel, const TF_SessionOptions *, const TF_Buffer *,       \
      const char *, const char *const *, int, TF_Graph *, TF_Buffer *, TF_Status *)                \
    X(void, CloseSession, TF_Session *, TF_Status *)                                               \
    X(void, DeleteSession, TF_Session *, TF_Status *)                                              \
    X(void, SessionRun, TF_Session *, const TF_Buffer *, const TF_Output *, TF_Tensor *const *,    \
      int, const TF_Output *, TF_Tensor **, int, const TF_Operation *const *, int, TF_Buffer *,    \
      TF_Status *)                                                                                 \
    X(TF_DeviceList *, SessionListDevices, TF_Session *, TF_Status *)                              \
    X(void, DeleteDeviceList, TF_DeviceList *)                                                     \
    X(int, DeviceListCount, const TF_DeviceList *)                                                 \
    X(const char *, DeviceListType, const TF_DeviceList *, int, TF_Status *)                       \
    X(TF_Tensor *, NewTensor, TF_DataType, const int64_t *, int, void *, size_t, tf_deallocator *, \
      void *)                                                                                      \
    X(TF_Tensor *, AllocateTensor, TF_DataType, const int64_t *, int, size_t)                      \
    X(void, DeleteTensor, TF_Tensor *)                                                             \
    X(TF_DataType, TensorType, const TF_Tensor *)                                                  \
    X(int, NumDims, const TF_Tensor *)                                                             \
    X(int64_t, Dim, const TF_Tensor *, int)                                                        \
    X(size_t, TensorByteSize, const TF_Tensor *)                                                   \
    X(int64_t, TensorElementCount, const TF_Tensor *)                                              \
    X(void *, TensorData, const TF_Tensor *)                                                       \
    X(void, StringInit, TF_TString *)                                                              \
    X(void, StringCopy, TF_TString *, const char *, size_t)                                        \
    X(const char *, StringGetDataPointer, const TF_TString *)                                      \
    X(size_t, StringGetSize, const TF_TString *)                                                   \
    X(void, StringDealloc, TF_TString *)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a type and a name.
#define TF_DECLARE_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct tf_api {
    TF_FUNCTIONS(TF_DECLARE_FUNCTION)
} tf_api;

#endif
