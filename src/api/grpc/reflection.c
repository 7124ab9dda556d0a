/* Server reflection, v1 and v1alpha, whose messages are the same. It hands out the descriptors that
 * protoc wrote at build time, byte for byte. */
#include "api/grpc/methods.h"

#include "proto/wire.h"

#include <upb/reflection/def.h>

/* Field numbers of reflection.proto and of protobuf's descriptor.proto. */
enum {
    REQUEST_HOST = 1,
    REQUEST_FILE_BY_FILENAME = 3,
    REQUEST_FILE_CONTAINING_SYMBOL = 4,
    REQUEST_FILE_CONTAINING_EXTENSION = 5,
    REQUEST_ALL_EXTENSION_NUMBERS = 6,
    REQUEST_LIST_SERVICES = 7,
    RESPONSE_VALID_HOST = 1,
    RESPONSE_ORIGINAL_REQUEST = 2,
    RESPONSE_FILES = 4,
    RESPONSE_EXTENSION_NUMBERS = 5,
    RESPONSE_SERVICES = 6,
    RESPONSE_ERROR = 7,
    ERROR_CODE = 1,
    ERROR_MESSAGE = 2,
    LIST_ITEM = 1, /* A file of a set or of a response, or a service of a list. */
    ITEM_NAME = 1,
};

enum {
    MAX_REQUEST_SIZE = 4096,
    MAX_NAME_SIZE = 512,
};

static thal_wire_reader read_files(void)
{
    return (thal_wire_reader){.rest = {(const char *)thal_schema_bytes, thal_schema_size}};
}

static const upb_FileDef *find_file(const upb_DefPool *pool, thal_view descriptor)
{
    thal_view name = thal_wire_find(descriptor, ITEM_NAME);
    return upb_DefPool_FindFileByNameWithSize(pool, name.data, name.size);
}

/* upb does not find methods, so those are looked up through their service. */
static const upb_FileDef *find_symbol(const upb_DefPool *pool, const char *name)
{
    const char *dot = strrchr(name, '.');
    const upb_ServiceDef *service =
        dot ? upb_DefPool_FindServiceByNameWithSize(pool, name, (size_t)(dot - name)) : NULL;
    if (service && upb_ServiceDef_FindMethodByName(service, dot + 1))
        return upb_ServiceDef_File(service);
    return upb_DefPool_FindFileContainingSymbol(pool, name);
}

static void add_error(thal_text *text, thal_grpc_code code, const char *message)
{
    size_t start = thal_wire_begin(text, RESPONSE_ERROR);
    thal_wire_add_integer(text, ERROR_CODE, code);
    thal_wire_add_string(text, ERROR_MESSAGE, message);
    thal_wire_end(text, start, 0);
}

/* Recurses as deep as our own files import each other. */
static void add_file_and_imports(thal_text *text, const upb_FileDef *file)
{
    for (thal_wire_reader files = read_files(); thal_wire_next(&files);) {
        if (find_file(upb_FileDef_Pool(file), files.bytes) == file)
            thal_wire_add_bytes(text, LIST_ITEM, files.bytes.data, files.bytes.size);
    }
    for (int i = 0; i < upb_FileDef_DependencyCount(file); i++)
        add_file_and_imports(text, upb_FileDef_Dependency(file, i));
}

static void add_files(thal_text *text, const upb_FileDef *file)
{
    if (!file) {
        add_error(text, THAL_GRPC_NOT_FOUND, "the server's schema has no such file or symbol");
        return;
    }
    size_t start = thal_wire_begin(text, RESPONSE_FILES);
    add_file_and_imports(text, file);
    thal_wire_end(text, start, 0);
}

static void add_services(thal_text *text, const upb_DefPool *pool)
{
    size_t list = thal_wire_begin(text, RESPONSE_SERVICES);
    for (thal_wire_reader files = read_files(); thal_wire_next(&files);) {
        const upb_FileDef *file = find_file(pool, files.bytes);
        for (int i = 0; file && i < upb_FileDef_ServiceCount(file); i++) {
            size_t item = thal_wire_begin(text, LIST_ITEM);
            thal_wire_add_string(text, ITEM_NAME,
                                 upb_ServiceDef_FullName(upb_FileDef_Service(file, i)));
            thal_wire_end(text, item, 0);
        }
    }
    thal_wire_end(text, list, 0);
}

/* The schema has no extensions, so the list is empty. */
static void add_extension_numbers(thal_text *text, const upb_DefPool *pool, const char *type)
{
    if (!upb_DefPool_FindMessageByName(pool, type)) {
        add_error(text, THAL_GRPC_NOT_FOUND, "the server's schema has no such message type");
        return;
    }
    size_t start = thal_wire_begin(text, RESPONSE_EXTENSION_NUMBERS);
    thal_wire_add_string(text, ITEM_NAME, type);
    thal_wire_end(text, start, 0);
}

static void add_answer(thal_text *text, const upb_DefPool *pool, uint32_t question,
                       thal_view argument)
{
    char name[MAX_NAME_SIZE] = "";
    if (argument.size < sizeof name)
        memcpy(name, argument.data, argument.size);
    switch (question) {
    case REQUEST_FILE_BY_FILENAME:
        add_files(text, upb_DefPool_FindFileByName(pool, name));
        break;
    case REQUEST_FILE_CONTAINING_SYMBOL:
        add_files(text, find_symbol(pool, name));
        break;
    case REQUEST_FILE_CONTAINING_EXTENSION:
        add_files(text, NULL);
        break;
    case REQUEST_ALL_EXTENSION_NUMBERS:
        add_extension_numbers(text, pool, name);
        break;
    case REQUEST_LIST_SERVICES:
        add_services(text, pool);
        break;
    default:
        add_error(text, THAL_GRPC_INVALID_ARGUMENT,
                  "the request asks nothing; set a field of its message_request");
    }
}

static thal_status answer(thal_grpc_call *call, thal_view request)
{
    uint32_t question = 0;
    thal_view argument = {"", 0};
    thal_wire_reader reader = {.rest = request, .malformed = request.size > MAX_REQUEST_SIZE};
    while (thal_wire_next(&reader)) {
        uint32_t field = reader.tag >> 3;
        if (reader.tag == THAL_WIRE_BYTES(field) && field >= REQUEST_FILE_BY_FILENAME &&
            field <= REQUEST_LIST_SERVICES) {
            question = field;
            argument = reader.bytes;
        }
    }
    if (reader.malformed)
        return thal_fail(THAL_INVALID_ARG,
                         "the message must be a ServerReflectionRequest of at most %d bytes",
                         MAX_REQUEST_SIZE);
    thal_grpc_reply *reply = thal_grpc_call_create_reply(call);
    if (reply) {
        thal_view host = thal_wire_find(request, REQUEST_HOST);
        thal_wire_add_bytes(&reply->text, RESPONSE_VALID_HOST, host.data, host.size);
        thal_wire_add_bytes(&reply->text, RESPONSE_ORIGINAL_REQUEST, request.data, request.size);
        add_answer(&reply->text, thal_schema_pool(thal_service_schema(call->server->service)),
                   question, argument);
        thal_grpc_call_send(call, reply);
    }
    return THAL_OK;
}

static void on_message(thal_grpc_call *call, thal_grpc_message message)
{
    thal_status status = answer(call, message.bytes);
    thal_buffer_release(message.buffer);
    if (status)
        thal_grpc_call_finish(call, status);
}

static void on_end(thal_grpc_call *call)
{
    thal_grpc_call_finish(call, THAL_OK);
}

const thal_grpc_method thal_grpc_reflection = {
    .client_streams = true,
    .server_streams = true,
    .on_message = on_message,
    .on_end = on_end,
};
