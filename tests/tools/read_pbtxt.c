/* read_pbtxt FILE... reads each as a ModelConfig, without validating it, and prints a line of JSON:
 * {"error": MESSAGE}, or {"json": CONFIG, "wire": HEX} made from a copy of what was read. */
#include "os/file.h"
#include "proto/message.h"

#include <stdio.h>

static thal_status convert(thal_pb_store *store, thal_arena *arena, const char *path,
                           thal_text *out_line)
{
    char *text;
    size_t size;
    thal_view wire;
    thal_pb original = thal_pb_create(store, "inference.ModelConfig");
    thal_pb copy = thal_pb_create(store, "inference.ModelConfig");
    THAL_TRY(thal_file_read(arena, path, 1 << 24, &text, &size));
    THAL_TRY(thal_pb_read_text(original, path, text, size));
    thal_pb_copy(copy, original);
    THAL_TRY(thal_pb_encode(copy, &wire));
    thal_text_add(out_line, "\"json\":");
    thal_pb_write_json(copy, out_line);
    thal_text_add(out_line, ",\"wire\":\"");
    for (size_t i = 0; i < wire.size; i++)
        thal_text_printf(out_line, "%02x", (unsigned char)wire.data[i]);
    thal_text_add(out_line, "\"");
    return THAL_OK;
}

static void print_file(const thal_schema *schema, const char *path)
{
    thal_pb_store store;
    thal_arena arena = {0};
    thal_text line = {0};
    thal_pb_store_init(&store, schema);
    thal_status status = convert(&store, &arena, path, &line);
    if (status) {
        const char *message = thal_status_message(status);
        thal_text_add(&line, "\"error\":");
        thal_text_add_json_string(&line, message, strlen(message));
    }
    printf("{%s}\n", thal_text_string(&line));
    thal_status_free(status);
    thal_text_deinit(&line);
    thal_arena_deinit(&arena);
    thal_pb_store_deinit(&store);
}

int main(int count, char **arguments)
{
    thal_schema *schema;
    thal_status status = thal_schema_create(&schema);
    if (status) {
        fprintf(stderr, "%s\n", thal_status_message(status));
        return 1;
    }
    for (int i = 1; i < count; i++)
        print_file(schema, arguments[i]);
    thal_schema_destroy(schema);
    return 0;
}
