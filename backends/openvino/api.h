/* What we call of OpenVINO's C interface, declared here so that building does not need it.
 * The list holds X(result, name, parameters). An ov_status_e of 0 is success. */
#ifndef THAL_OPENVINO_API_H
#define THAL_OPENVINO_API_H

#include <stddef.h>
#include <stdint.h>

/* A test includes OpenVINO's own header first, to compare the two. */
#ifndef OPENVINO_C_API
typedef int ov_status_e;
typedef unsigned ov_element_type_e;
typedef struct ov_core ov_core_t;
typedef struct ov_model ov_model_t;
typedef struct ov_compiled_model ov_compiled_model_t;
typedef struct ov_infer_request ov_infer_request_t;
typedef struct ov_output_const_port ov_output_const_port_t;
typedef struct ov_tensor ov_tensor_t;

typedef struct ov_shape {
    int64_t rank;
    int64_t *dims;
} ov_shape_t;

/* Variable if the bounds differ or are -1. */
typedef struct ov_dimension {
    int64_t min;
    int64_t max;
} ov_dimension_t;

typedef struct ov_partial_shape {
    ov_dimension_t rank;
    ov_dimension_t *dims;
} ov_partial_shape_t;

typedef struct ov_profiling_info {
    unsigned status;
    int64_t real_time;
    int64_t cpu_time;
    const char *node_name;
    const char *exec_type;
    const char *node_type;
} ov_profiling_info_t;

typedef struct ov_profiling_info_list {
    ov_profiling_info_t *profiling_infos;
    size_t size;
} ov_profiling_info_list_t;
#endif

enum {
    OPENVINO_INVALID_C_PARAM = -14,
};

enum {
    OPENVINO_BOOLEAN = 1,
    OPENVINO_BF16 = 2,
    OPENVINO_F16 = 3,
    OPENVINO_F32 = 4,
    OPENVINO_F64 = 5,
    OPENVINO_I8 = 7,
    OPENVINO_I16 = 8,
    OPENVINO_I32 = 9,
    OPENVINO_I64 = 10,
    OPENVINO_U8 = 16,
    OPENVINO_U16 = 17,
    OPENVINO_U32 = 18,
    OPENVINO_U64 = 19,
};

/* clang-format off */
#define OPENVINO_FUNCTIONS(X)                                                                      \
    X(const char *, ov_get_error_info, (ov_status_e))                                              \
    X(const char *, ov_get_last_err_msg, (void))                                                   \
    X(void, ov_free, (const char *))                                                               \
    X(ov_status_e, ov_core_create, (ov_core_t **))                                                 \
    X(void, ov_core_free, (ov_core_t *))                                                           \
    X(ov_status_e, ov_core_set_property, (const ov_core_t *, const char *, ...))                   \
    X(ov_status_e, ov_core_read_model, (const ov_core_t *, const char *, const char *,             \
                                        ov_model_t **))                                            \
    X(ov_status_e, ov_core_compile_model, (const ov_core_t *, const ov_model_t *, const char *,    \
                                           size_t, ov_compiled_model_t **, ...))                   \
    X(void, ov_model_free, (ov_model_t *))                                                         \
    X(ov_status_e, ov_model_inputs_size, (const ov_model_t *, size_t *))                           \
    X(ov_status_e, ov_model_outputs_size, (const ov_model_t *, size_t *))                          \
    X(ov_status_e, ov_model_const_input_by_index, (const ov_model_t *, size_t,                     \
                                                   ov_output_const_port_t **))                     \
    X(ov_status_e, ov_model_const_output_by_index, (const ov_model_t *, size_t,                    \
                                                    ov_output_const_port_t **))                    \
    X(ov_status_e, ov_model_const_input_by_name, (const ov_model_t *, const char *,                \
                                                  ov_output_const_port_t **))                      \
    X(ov_status_e, ov_model_const_output_by_name, (const ov_model_t *, const char *,               \
                                                   ov_output_const_port_t **))                     \
    X(ov_status_e, ov_model_reshape_by_port_indexes, (const ov_model_t *, const size_t *,          \
                                                      const ov_partial_shape_t *, size_t))         \
    X(ov_status_e, ov_port_get_any_name, (const ov_output_const_port_t *, char **))                \
    X(ov_status_e, ov_port_get_element_type, (const ov_output_const_port_t *,                      \
                                              ov_element_type_e *))                                \
    X(ov_status_e, ov_port_get_partial_shape, (const ov_output_const_port_t *,                     \
                                               ov_partial_shape_t *))                              \
    X(void, ov_output_const_port_free, (ov_output_const_port_t *))                                 \
    X(void, ov_partial_shape_free, (ov_partial_shape_t *))                                         \
    X(ov_status_e, ov_shape_free, (ov_shape_t *))                                                  \
    X(ov_status_e, ov_compiled_model_create_infer_request, (const ov_compiled_model_t *,           \
                                                            ov_infer_request_t **))                \
    X(ov_status_e, ov_compiled_model_get_property, (const ov_compiled_model_t *, const char *,     \
                                                    char **))                                      \
    X(void, ov_compiled_model_free, (ov_compiled_model_t *))                                       \
    X(ov_status_e, ov_infer_request_set_input_tensor_by_index, (ov_infer_request_t *, size_t,      \
                                                                const ov_tensor_t *))              \
    X(ov_status_e, ov_infer_request_get_output_tensor_by_index, (const ov_infer_request_t *,       \
                                                                 size_t, ov_tensor_t **))          \
    X(ov_status_e, ov_infer_request_infer, (ov_infer_request_t *))                                 \
    X(ov_status_e, ov_infer_request_cancel, (ov_infer_request_t *))                                \
    X(ov_status_e, ov_infer_request_get_profiling_info, (const ov_infer_request_t *,               \
                                                         ov_profiling_info_list_t *))              \
    X(void, ov_profiling_info_list_free, (ov_profiling_info_list_t *))                             \
    X(void, ov_infer_request_free, (ov_infer_request_t *))                                         \
    X(ov_status_e, ov_tensor_create, (ov_element_type_e, ov_shape_t, ov_tensor_t **))              \
    X(ov_status_e, ov_tensor_create_from_host_ptr, (ov_element_type_e, ov_shape_t, void *,         \
                                                    ov_tensor_t **))                               \
    X(ov_status_e, ov_tensor_get_shape, (const ov_tensor_t *, ov_shape_t *))                       \
    X(ov_status_e, ov_tensor_get_byte_size, (const ov_tensor_t *, size_t *))                       \
    X(ov_status_e, ov_tensor_data, (const ov_tensor_t *, void **))                                 \
    X(void, ov_tensor_free, (ov_tensor_t *))

/* Older releases lack these. */
#define OPENVINO_NEWER_FUNCTIONS(X)                                                                \
    X(ov_status_e, ov_core_add_extension, (const ov_core_t *, const char *))

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define OPENVINO_MEMBER(result, name, parameters) result (*name) parameters;
/* clang-format on */

typedef struct openvino_api {
    OPENVINO_FUNCTIONS(OPENVINO_MEMBER)
    OPENVINO_NEWER_FUNCTIONS(OPENVINO_MEMBER)
} openvino_api;

#endif
