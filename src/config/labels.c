/* Label files: line N names class N. */
#include "config/internal.h"

#include "base/log.h"
#include "base/utf8.h"
#include "os/file.h"
#include "os/text_file.h"

enum {
    LARGEST_FILE = 64 << 20
};

static thal_status split_lines(thal_arena *arena, char *text, thal_config_tensor *tensor)
{
    size_t most = 1;
    for (const char *at = text; (at = strchr(at, '\n')); at++)
        most++;
    const char **labels = THAL_ARENA_NEW(arena, const char *, most);
    if (!labels)
        return thal_fail_memory();
    tensor->labels = labels;
    while (*text) {
        labels[tensor->label_count++] = text;
        size_t size = strcspn(text, "\n");
        char *next = text + size + (text[size] == '\n');
        text[size] = '\0';
        text = next;
    }
    return THAL_OK;
}

thal_status thal_config_read_labels(thal_config *config, thal_pb output, thal_config_tensor *tensor)
{
    const char *field = "label_filename";
    if (!thal_pb_has(output, field))
        return THAL_OK;
    const char *path =
        thal_path_join(&config->arena, config->directory, thal_pb_string(output, field));
    if (!path)
        return thal_fail_memory();
    char *text;
    size_t size;
    thal_status cause = thal_text_file_read(&config->arena, path, LARGEST_FILE, &text, &size);
    if (cause) {
        thal_status status =
            thal_path_exists(path)
                ? thal_config_fail(config, output, field, "%s", thal_status_message(cause))
                : thal_config_fail(
                      config, output, field,
                      "%s; put the labels of '%s' beside config.pbtxt, or remove label_filename",
                      thal_status_message(cause), tensor->name);
        thal_status_free(cause);
        return status;
    }
    if (thal_utf8_valid_prefix(text, size) != size)
        thal_log(THAL_LOG_WARNING,
                 "'%s' is not UTF-8, so some labels cannot be sent as JSON; save it as UTF-8",
                 path);
    return split_lines(&config->arena, text, tensor);
}
