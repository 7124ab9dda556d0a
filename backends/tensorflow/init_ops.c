/* Reads the file that TF_INIT_OPS_FILE names: {"init_ops": ["NAME", ...]}. */
#include "model.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Moves past `token` and the space before it, if it comes next. */
static bool take(const char **at, const char *token)
{
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    return true;
}

static thal_status fail_syntax(const tf_model *self, const char *path)
{
    return self->host->fail(THAL_INVALID_ARG,
                            "'%s' must list operations as in {\"init_ops\": [\"init_all_tables\"]}",
                            path);
}

/* An operation's name has no character that JSON must escape. */
static thal_status add_steps(tf_model *self, const char *path, const char *text)
{
    const char *key = "\"init_ops\"";
    const char *at = strstr(text, key);
    if (!at || !take(&at, key) || !take(&at, ":") || !take(&at, "["))
        return fail_syntax(self, path);
    for (bool first = true; !take(&at, "]"); first = false) {
        const char *end = (first || take(&at, ",")) && take(&at, "\"") ? strchr(at, '"') : NULL;
        if (!end)
            return fail_syntax(self, path);
        THAL_TRY(tf_add_step(self, (thal_view){at, (size_t)(end - at)},
                             "run an operation of TF_INIT_OPS_FILE"));
        at = end + 1;
    }
    return THAL_OK;
}

thal_status tf_read_init_ops(tf_model *self)
{
    const char *name = self->options.init_ops_file;
    if (!name)
        return THAL_OK;
    const thal_model_info *info = self->host->model_info(self->model);
    const char *path = thal_arena_printf(&self->arena, "%s/%s", info->version_directory, name);
    if (path && access(path, F_OK) != 0)
        path = thal_arena_printf(&self->arena, "%s/%s", info->directory, name);
    if (!path)
        return tf_fail_memory(self);
    if (name[0] == '/' || strstr(name, "../") || access(path, F_OK) != 0)
        return self->host->fail(
            THAL_NOT_FOUND,
            "TF_INIT_OPS_FILE is '%s', which is in neither the version's folder "
            "nor the model's; put it in one of them",
            name);
    char *text;
    size_t size;
    thal_status status = tf_read_file(self, path, &text, &size);
    if (!status && text)
        status = add_steps(self, path, text);
    free(text);
    return status;
}
