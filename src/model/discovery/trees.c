/* Finds the file of an XGBoost or LightGBM model. These have no suffix of their own, so they are
 * known by their first bytes. */
#include "config/internal.h"

#include "os/file.h"

#include <fcntl.h>
#include <unistd.h>

static bool holds(const char *bytes, size_t size, const char *word)
{
    return memmem(bytes, size, word, strlen(word)) != NULL;
}

static bool is_tree_model(const char *path)
{
    char head[256];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    ssize_t count = read(fd, head, sizeof head);
    close(fd);
    if (count < (ssize_t)strlen("tree\r\n"))
        return false;
    size_t size = (size_t)count;
    if (memcmp(head, "tree\n", 5) == 0 || memcmp(head, "tree\r\n", 6) == 0)
        return holds(head, size, "version=");
    /* JSON or UBJSON. What save_config() writes starts alike, and often lies beside the model. */
    if (head[0] == '{')
        return holds(head, size, "learner") && !holds(head, size, "generic_param") &&
               (holds(head, size, "attributes") || holds(head, size, "gradient_booster"));
    return memmem(head, size, "\0gbtree", sizeof "gbtree") != NULL; /* XGBoost's old format. */
}

static bool is_trees(thal_config *config, const char *folder, const char *name)
{
    const char *suffix = strrchr(name, '.');
    if (suffix && strcmp(suffix, ".tl") == 0)
        return true; /* The backend says what to do about a Treelite checkpoint. */
    const char *path = folder ? thal_path_join(&config->arena, folder, name) : NULL;
    config->message.store->failed |= folder && !path;
    return path && is_tree_model(path);
}

thal_status thal_config_find_trees(thal_config *config, const char *folder, const char **out_name)
{
    const char *given = thal_pb_string(config->message, "default_model_filename");
    *out_name = *given && is_trees(config, folder, given) ? given : NULL;
    if (*given || !folder || !thal_path_is_directory(folder))
        return THAL_OK;
    const char **names;
    size_t count;
    THAL_TRY(thal_directory_list(&config->arena, folder, &names, &count));
    for (size_t i = 0; i < count; i++) {
        if (!is_trees(config, folder, names[i]))
            continue;
        if (*out_name)
            return thal_config_fail(config, config->message, "default_model_filename",
                                    "both '%s' and '%s' are models; remove one, or write "
                                    "default_model_filename: \"%s\" in config.pbtxt",
                                    *out_name, names[i], *out_name);
        *out_name = names[i];
    }
    return THAL_OK;
}

static const char *file_of_model_type(const thal_config *config)
{
    static const thal_pair files[] = {
        {"xgboost_json", "xgboost.json"},
        {"xgboost_ubj", "xgboost.ubj"},
        {"lightgbm", "model.txt"},
        {"treelite_checkpoint", "checkpoint.tl"},
    };
    thal_pb type = thal_pb_find(config->message, "parameters", "model_type");
    for (size_t i = 0; type.message && i < THAL_COUNT(files); i++) {
        if (thal_view_is(thal_pb_view(type, "string_value"), files[i].key))
            return files[i].value;
    }
    return "xgboost.model";
}

thal_status thal_config_adopt_trees(thal_config *config, const char *folder)
{
    thal_pb_set_string(config->message, "backend", "fil");
    if (thal_pb_has(config->message, "default_model_filename"))
        return THAL_OK;
    const char *usual = file_of_model_type(config);
    const char *found = NULL;
    if (!is_trees(config, folder, usual))
        THAL_TRY(thal_config_find_trees(config, folder, &found));
    thal_pb_set_string(config->message, "default_model_filename", found ? found : usual);
    return THAL_OK;
}
