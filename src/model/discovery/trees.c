#include "model/discovery/trees.h"

#include "base/checked.h"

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

bool thal_trees_is_model_file(const char *name, const char *path)
{
    const char *suffix = strrchr(name, '.');
    if (suffix && strcmp(suffix, ".tl") == 0)
        return true; /* The backend says what to do about a Treelite checkpoint. */
    return path && is_tree_model(path);
}

const char *thal_trees_default_file(thal_pb config)
{
    static const thal_pair files[] = {
        {"xgboost_json", "xgboost.json"},
        {"xgboost_ubj", "xgboost.ubj"},
        {"lightgbm", "model.txt"},
        {"treelite_checkpoint", "checkpoint.tl"},
    };
    thal_pb type = thal_pb_find(config, "parameters", "model_type");
    for (size_t i = 0; type.message && i < THAL_COUNT(files); i++) {
        if (thal_view_is(thal_pb_view(type, "string_value"), files[i].key))
            return files[i].value;
    }
    return "xgboost.model";
}
