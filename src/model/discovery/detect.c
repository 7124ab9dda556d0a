/* Works out which backend runs a model: from `backend`, `platform`, the name of the model file,
 * the files in the version folder, their content, or the model's own name, in that order. */
#include "config/internal.h"

#include "base/spelling.h"
#include "model/discovery/file_kind.h"
#include "os/file.h"

#include <strings.h>

typedef struct model_format {
    const char *backend;
    const char *platform;
    const char *file_name;
    const char *other_suffix; /* Besides that of file_name. May be NULL. */
} model_format;

/* In order of precedence. */
static const model_format formats[] = {
    {"tensorflow", "tensorflow_savedmodel", "model.savedmodel", NULL},
    {"tensorflow", "tensorflow_graphdef", "model.graphdef", ".pb"},
    {"tensorrt", "tensorrt_plan", "model.plan", ".engine"},
    {"onnxruntime", "onnxruntime_onnx", "model.onnx", ".ort"},
    {"openvino", "", "model.xml", NULL},
    {"pytorch", "pytorch_libtorch", "model.pt", ".torchscript"},
    {"pytorch", "torch_aoti", "model.pt2", NULL},
    {"python", "", "model.py", NULL},
    /* After model.py, which often has one of these beside it. */
    {"openvino", "", "model.tflite", NULL},
    {"openvino", "", "model.pdmodel", NULL},
    {"sklearn", "", "model.joblib", ".pkl"},
    {"tensorflow", "tensorflow_savedmodel", "saved_model.pb", NULL},
    {"keras", "", "model.keras", NULL},
    {"keras", "", "model.h5", ".hdf5"},
};

static const model_format *find_platform(const char *platform)
{
    for (size_t i = 0; *platform && i < THAL_COUNT(formats); i++) {
        if (strcmp(formats[i].platform, platform) == 0)
            return &formats[i];
    }
    return NULL;
}

static const model_format *find_backend(const char *backend)
{
    for (size_t i = 0; i < THAL_COUNT(formats); i++) {
        if (strcmp(formats[i].backend, backend) == 0)
            return &formats[i];
    }
    return NULL;
}

static bool has_suffix(const model_format *format, const char *file_name)
{
    if (strcmp(file_name, "saved_model.pb") == 0) /* Any other .pb is a frozen graph. */
        return strcmp(format->file_name, file_name) == 0;
    const char *suffix = strrchr(file_name, '.');
    return suffix && (strcasecmp(suffix, strchr(format->file_name, '.')) == 0 ||
                      (format->other_suffix && strcasecmp(suffix, format->other_suffix) == 0));
}

static bool is_in_folder(thal_config *config, const model_format *format, const char *folder)
{
    if (!folder)
        return false;
    const char *path = thal_path_join(&config->arena, folder, format->file_name);
    config->message.store->failed |= !path;
    return path && thal_path_exists(path);
}

/* Among the formats of `backend`, or among all if it is "". */
static const model_format *find_by_file(thal_config *config, const char *backend,
                                        const char *folder)
{
    const char *file_name = thal_pb_string(config->message, "default_model_filename");
    for (size_t i = 0; i < THAL_COUNT(formats); i++) {
        const model_format *format = &formats[i];
        if (*backend && strcmp(format->backend, backend) != 0)
            continue;
        if (*file_name ? has_suffix(format, file_name) : is_in_folder(config, format, folder))
            return format;
    }
    return find_backend(backend);
}

/* Keras is a part of TensorFlow to most who use it, so their configs name TensorFlow. */
static const model_format *prefer_keras(thal_config *config, const model_format *format,
                                        const char *folder)
{
    if (!format || strcmp(format->backend, "tensorflow") != 0)
        return format;
    const model_format *found = find_by_file(config, "", folder);
    if (!found || strcmp(found->backend, "keras") != 0)
        return format;
    thal_pb_clear(config->message, "platform");
    return found;
}

static thal_status fail_platform(const thal_config *config, const char *platform,
                                 const model_format *expected)
{
    if (expected)
        return thal_config_fail(config, config->message, "platform",
                                "platform \"%s\" does not go with backend \"%s\"; remove the "
                                "platform, or write platform: \"%s\"",
                                platform, expected->backend, expected->platform);
    thal_spelling spelling = {.typed = platform};
    for (size_t i = 0; i < THAL_COUNT(formats); i++) {
        if (strcasestr(formats[i].platform, platform)) {
            spelling.best = formats[i].platform;
            break;
        }
        thal_spelling_offer(&spelling, formats[i].platform);
    }
    if (spelling.best && *spelling.best)
        return thal_config_fail(config, config->message, "platform",
                                "unknown platform \"%s\"; did you mean \"%s\"?", platform,
                                spelling.best);
    return thal_config_fail(config, config->message, "platform",
                            "unknown platform \"%s\"; name the backend instead, as in backend: "
                            "\"onnxruntime\"",
                            platform);
}

/* A lone file may be known by its content alone, which it may have lost. */
static thal_status check_lone_file(thal_config *config, const char *folder, const char *name)
{
    const char *path = thal_path_join(&config->arena, folder, name);
    return path ? thal_file_check_substance(path) : thal_fail_memory();
}

/* What the version folder holds, and the first of those that only its name keeps from being found.
 */
typedef struct folder_survey {
    const char **names;
    size_t count;
    const char *misnamed; /* May be NULL. */
    const char *right_name;
} folder_survey;

static thal_status survey_folder(thal_config *config, const char *folder, folder_survey *out)
{
    *out = (folder_survey){0};
    if (folder)
        THAL_TRY(thal_directory_list(&config->arena, folder, &out->names, &out->count));
    for (size_t i = 0; i < out->count * THAL_COUNT(formats) && !out->misnamed; i++) {
        const char *name = out->names[i / THAL_COUNT(formats)];
        const model_format *format = &formats[i % THAL_COUNT(formats)];
        if (has_suffix(format, name) && strcmp(name, format->file_name) != 0) {
            out->misnamed = name;
            out->right_name = format->file_name;
        }
    }
    return THAL_OK;
}

static thal_status fail_lone_file(thal_config *config, const thal_config_source *source)
{
    THAL_TRY(check_lone_file(config, source->version_directory, source->file_name));
    if (strcasestr(source->file_name, ".pbtxt"))
        return thal_config_fail(config, config->message, NULL,
                                "this is a config, not a model; name the model's folder instead");
    return thal_config_fail(config, config->message, NULL,
                            "this is no XGBoost or LightGBM model, and the file's suffix does "
                            "not tell which backend runs it; name it *.onnx, *.pt, *.pt2, "
                            "*.py, *.xml, *.plan, *.joblib or *.graphdef, or serve "
                            "a model folder whose config.pbtxt names the backend");
}

static thal_status fail_undetected(thal_config *config, const thal_config_source *source)
{
    if (source->file_name)
        return fail_lone_file(config, source);
    const char *folder = source->version_directory;
    folder_survey found;
    THAL_TRY(survey_folder(config, folder, &found));
    if (found.misnamed)
        return thal_config_fail(config, config->message, "default_model_filename",
                                "cannot tell which backend runs this model; rename '%s' to "
                                "%s, or write default_model_filename: \"%s\" in config.pbtxt",
                                found.misnamed, found.right_name, found.misnamed);
    if (found.count == 1)
        THAL_TRY(check_lone_file(config, folder, found.names[0]));
    return thal_config_fail(
        config, config->message, "default_model_filename",
        "cannot tell which backend runs this model, as '%s' holds %s%s; put model.onnx, model.py, "
        "model.pt, model.xml, model.plan or model.savedmodel there, or name a backend in "
        "config.pbtxt, as in backend: "
        "\"onnxruntime\"",
        folder ? folder : config->directory, found.count ? found.names[0] : "nothing",
        found.count > 1 ? " and others" : "");
}

/* A name such as yolo.v8 is seldom meant to choose the backend 'v8'. */
static void doubt_backend_in_name(thal_config *config, const char *folder, const char *backend)
{
    folder_survey found;
    thal_status_free(survey_folder(config, folder, &found));
    if (found.misnamed)
        thal_config_warn(config, config->message, NULL,
                         "the backend '%s' is taken from the end of the model's name, as there is "
                         "no model file of a known name; if '%s' is the model, rename it to %s",
                         backend, found.misnamed, found.right_name);
}

static thal_status detect_ensemble(thal_config *config, const char *backend, const char *platform)
{
    thal_pb message = config->message;
    if (!thal_pb_has(message, "ensemble_scheduling"))
        return thal_config_fail(config, message, "platform",
                                "an ensemble needs steps; add ensemble_scheduling { step [...] }");
    if (*backend || (*platform && strcmp(platform, "ensemble") != 0))
        return thal_config_fail(config, message, *backend ? "backend" : "platform",
                                "a model with ensemble_scheduling has no backend of its own; "
                                "write platform: \"ensemble\" in place of this line");
    thal_pb_set_string(message, "platform", "ensemble");
    return THAL_OK;
}

static void adopt(thal_pb message, const model_format *format)
{
    thal_pb_set_string(message, "backend", format->backend);
    if (!thal_pb_has(message, "platform"))
        thal_pb_set_string(message, "platform", format->platform);
    if (!thal_pb_has(message, "default_model_filename"))
        thal_pb_set_string(message, "default_model_filename", format->file_name);
}

thal_status thal_config_detect(thal_config *config, const thal_config_source *source)
{
    thal_pb message = config->message;
    const char *backend = thal_pb_string(message, "backend");
    const char *platform = thal_pb_string(message, "platform");
    if (thal_pb_has(message, "ensemble_scheduling") || strcmp(platform, "ensemble") == 0)
        return detect_ensemble(config, backend, platform);

    /* Tutorials teach platform: "onnxruntime", which is the name of a backend. */
    const model_format *alias = find_backend(platform);
    if (alias && (!*backend || strcmp(backend, platform) == 0)) {
        backend = alias->backend;
        if (*alias->platform) {
            platform = "";
            thal_pb_clear(message, "platform");
        }
    }

    const model_format *format = find_platform(platform);
    if (!format || (*backend && strcmp(backend, format->backend) != 0)) {
        /* A backend without platforms of its own, such as python, may be given any. */
        format = find_by_file(config, backend, source->version_directory);
        if (*platform && (format ? *format->platform : !*backend))
            return fail_platform(config, platform, *backend ? format : NULL);
    }
    const char *trees = NULL;
    if (!*backend && !*platform && (!format || source->file_name))
        THAL_TRY(thal_config_find_trees(config, source->version_directory, &trees));
    if (trees || strcmp(backend, "fil") == 0)
        return thal_config_adopt_trees(config, source->version_directory);

    const char *dot = source->file_name ? NULL : strchr(config->name, '.');
    if (!format && !*backend) {
        if (!dot || !dot[1] || (dot[1] >= '0' && dot[1] <= '9'))
            return fail_undetected(config, source);
        if (strcmp(dot + 1, "fil") == 0)
            return thal_config_adopt_trees(config, source->version_directory);
        thal_pb_set_string(message, "backend", dot + 1);
        format = find_backend(dot + 1);
        if (!format)
            doubt_backend_in_name(config, source->version_directory, dot + 1);
    }
    if (format)
        adopt(message, prefer_keras(config, format, source->version_directory));
    return THAL_OK;
}
