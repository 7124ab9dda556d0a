#include "cli/model_table.h"

#include "base/checked.h"

/* In characters, so that a name with accents lines up. */
static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static void add_cell(thal_text *text, const char *content, size_t width)
{
    thal_text_printf(text, "%s%*s", content, (int)(width - width_of(content)) + 2, "");
}

static size_t widest(thal_pb index, const char *field, const char *heading)
{
    size_t width = width_of(heading);
    for (size_t i = 0; i < thal_pb_count(index, "models"); i++) {
        size_t own = width_of(thal_pb_string(thal_pb_child_at(index, "models", i), field));
        width = THAL_MAX(width, own);
    }
    return width;
}

static size_t write_rows(thal_pb index, thal_text *text)
{
    size_t name_width = widest(index, "name", "Model");
    size_t version_width = widest(index, "version", "Version");
    add_cell(text, "Model", name_width);
    add_cell(text, "Version", version_width);
    thal_text_add(text, "State\n");

    size_t ready_count = 0;
    const char *last_ready = "";
    for (size_t i = 0; i < thal_pb_count(index, "models"); i++) {
        thal_pb model = thal_pb_child_at(index, "models", i);
        const char *name = thal_pb_string(model, "name");
        const char *version = thal_pb_string(model, "version");
        const char *state = thal_pb_string(model, "state");
        const char *reason = thal_pb_string(model, "reason");
        add_cell(text, name, name_width);
        add_cell(text, version[0] ? version : "-", version_width);
        thal_text_printf(text, "%s%s%s\n", state[0] ? state : "not loaded", reason[0] ? ": " : "",
                         reason);
        if (strcmp(state, "READY") == 0 && strcmp(name, last_ready) != 0) {
            last_ready = name;
            ready_count++;
        }
    }
    return ready_count;
}

thal_status thal_model_table_write(thal_service *service, thal_text *out_text,
                                   size_t *out_ready_count)
{
    thal_call call;
    thal_call_init(&call, service, thal_service_operation("RepositoryIndex"));
    thal_service_call_blocking(&call);
    *out_ready_count = call.status ? 0 : write_rows(call.response, out_text);
    thal_status status = thal_status_clone(call.status);
    thal_call_deinit(&call);
    return status;
}
