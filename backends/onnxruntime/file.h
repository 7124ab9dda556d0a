/* What the backend reads from a model's file itself, because ONNX Runtime does not tell it. A file
 * that is not ONNX reads as an empty graph, and is left for ONNX Runtime to judge. */
#ifndef THAL_ONNX_FILE_H
#define THAL_ONNX_FILE_H

#include "session.h"

#include "common/protobuf.h"

#include <limits.h>

/* Field numbers in onnx.proto. */
enum {
    MODEL_GRAPH = 7,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_VALUE_INFO = 13,
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_TYPE = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    ATTRIBUTE_INTEGERS = 8,
    ATTRIBUTE_STRINGS = 9,
    INITIALIZER_NAME = 8,
    VALUE_NAME = 1,
    VALUE_TYPE = 2,
    TYPE_TENSOR = 1,
    TENSOR_ELEMENT_TYPE = 1,
    TENSOR_SHAPE = 2,
    SHAPE_DIMENSION = 1,
    DIMENSION_SIZE = 1,
    DIMENSION_NAME = 2,
};

/* Bounds the copy of a file that is kept, and the time that it takes to load it a second time. */
#define ONNX_LARGEST_COPY (4U << 20)

typedef struct onnx_file {
    char path[PATH_MAX];
    thal_text rewritten; /* Unless it is empty, the model to load in place of the file's. */
    bool is_bounded;
    thal_text original; /* The file, if it is bounded and no larger than ONNX_LARGEST_COPY. */
} onnx_file;

/* file.c. Also sets the session's `batching_obstacle`. The caller frees the two texts, also on
 * failure. */
thal_status onnx_read_file(onnx_session *self, onnx_file *out_file);

/* batch_names.c. Sets the session's `batching_obstacle`. */
thal_status onnx_compare_batch_names(onnx_session *self, thal_view graph);

/* bounded.c. Whether the shapes of the model's inputs bound the work of a run. */
bool onnx_is_bounded(const onnx_session *self, thal_view model);

/* event_loop.c. Once the session exists. May take one of the file's texts. */
thal_status onnx_plan_event_loop(onnx_session *self, onnx_file *file);

/* zipmap.c. Writes the model with a tensor in place of each ZipMap output, if it has any. */
void onnx_replace_zipmaps(thal_view model, thal_text *out_model);

#endif
