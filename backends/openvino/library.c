/* Opens OpenVINO, and turns its errors into ours. */
#include "network.h"

#include "os/symbols.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

thal_status openvino_fail_memory(const openvino_network *self)
{
    return self->host->fail(THAL_UNAVAILABLE, "the server is out of memory");
}

/* Joins the lines of a message, without the stack frames. */
static void condense(const char *message, char *text, size_t capacity)
{
    static const char stack_frame[] = "Exception from ";
    size_t used = 0;
    while (*message && used < capacity) {
        size_t length = strcspn(message, "\n");
        if (length && strncmp(message, stack_frame, strlen(stack_frame)) != 0)
            used += (size_t)snprintf(text + used, capacity - used, "%s%.*s", used ? " " : "",
                                     (int)length, message);
        message += length + (message[length] == '\n');
    }
}

thal_status openvino_check(const openvino_network *self, ov_status_e result, thal_code code,
                           const char *context)
{
    if (result == 0)
        return THAL_OK;
    char reason[1024] = "";
    /* A refused argument leaves the message of some earlier error in place. */
    const char *message =
        result == OPENVINO_INVALID_C_PARAM ? NULL : self->api.ov_get_last_err_msg();
    if (message) {
        condense(message, reason, sizeof reason);
        self->api.ov_free(message);
    }
    return self->host->fail(code, "%s: %s", context,
                            *reason ? reason : self->api.ov_get_error_info(result));
}

static thal_status fail_too_old(const openvino_network *self, const char *sign)
{
    return self->host->fail(THAL_UNAVAILABLE,
                            "the library that was opened is not OpenVINO's C library, or is too "
                            "old (%s); run `pip install --upgrade openvino`, or check "
                            "--backend-config=openvino,library",
                            sign);
}

/* Releases have renumbered the element types, and a wrong number would garble every tensor. */
static bool has_element_size(const openvino_api *api, ov_element_type_e type, size_t expected)
{
    int64_t one = 1;
    ov_tensor_t *tensor;
    size_t size = 0;
    if (api->ov_tensor_create(type, (ov_shape_t){1, &one}, &tensor) != 0)
        return false;
    api->ov_tensor_get_byte_size(tensor, &size);
    api->ov_tensor_free(tensor);
    return size == expected;
}

static thal_status find_all(openvino_network *self, void *library)
{
#define ENTRY(result, name, parameters) THAL_SYMBOL(#name, self->api.name)
    const thal_symbol symbols[] = {OPENVINO_FUNCTIONS(ENTRY)};
#undef ENTRY
    const char *missing = THAL_SYMBOLS_BIND(library, symbols);
    if (missing)
        return fail_too_old(self, missing);
    *(void **)&self->api.ov_core_add_extension = dlsym(library, "ov_core_add_extension");
    *(void **)&self->release_memory = dlsym(library, "_ZN2ov13CompiledModel14release_memoryEv");
    return THAL_OK;
}

thal_status openvino_open_library(openvino_network *self)
{
    void *library;
    THAL_TRY(self->host->open_runtime(self->model, "libopenvino_c.so", &library));
    THAL_TRY(find_all(self, library));
    if (!has_element_size(&self->api, OPENVINO_F64, 8) ||
        !has_element_size(&self->api, OPENVINO_U16, 2))
        return fail_too_old(self, "its element types differ");
    THAL_TRY(OPENVINO_CALL(self, ov_core_create, &self->core));
    /* Mapped weights would end the server with SIGBUS when their file is overwritten. */
    return OPENVINO_CALL(self, ov_core_set_property, self->core, "", "ENABLE_MMAP", "NO", NULL);
}
