#include "model/discovery/detect.h"

#include "base/spelling.h"
#include "model/discovery/file_kind.h"
#include "model/discovery/traits.h"
#include "os/file.h"

#include <strings.h>

typedef struct model_format {
    const char *backend;
    const char *platform;
    const char *file_name;
    const char *other_suffix;
} model_format;

typedef struct detection {
    thal_config *config;
    const char *folder;    /* The version folder. May be NULL. */
    const char *lone_file; /* May be NULL. */
    model_format *formats; /* Those of every backend, in order of precedence. */
    size_t format_count;
} detection;

static thal_status add_formats(detection *self, const thal_backend_traits *backend, int tier)
{
    for (size_t i = 0; i < THAL_MAX_FORMATS; i++) {
        const thal_model_format *it = &backend->formats[i];
        if (!it->file_name || it->tier != tier)
            continue;
        self->formats = thal_arena_grow(&self->config->arena, self->formats, self->format_count,
                                        sizeof *self->formats);
        if (!self->formats)
            return thal_fail_memory();
        self->formats[self->format_count++] =
            (model_format){backend->name, it->platform, it->file_name, it->other_suffix};
    }
    return THAL_OK;
}

static const model_format *find_platform(const detection *self, const char *platform)
{
    for (size_t i = 0; *platform && i < self->format_count; i++) {
        if (strcmp(self->formats[i].platform, platform) == 0)
            return &self->formats[i];
    }
    return NULL;
}

static const model_format *find_backend(const detection *self, const char *backend)
{
    for (size_t i = 0; i < self->format_count; i++) {
        if (strcmp(self->formats[i].backend, backend) == 0)
            return &self->formats[i];
    }
    return NULL;
}

/* A default name outranks a suffix: saved_model.pb is not taken for another format's *.pb. */
static bool suits_name(const detection *self, const model_format *format, const char *file_name)
{
    for (size_t i = 0; i < self->format_count; i++) {
        if (strcmp(self->formats[i].file_name, file_name) == 0)
            return format == &self->formats[i];
    }
    const char *suffix = strrchr(file_name, '.');
    return suffix && (strcasecmp(suffix, strchr(format->file_name, '.')) == 0 ||
                      (format->other_suffix && strcasecmp(suffix, format->other_suffix) == 0));
}

/* NULL if there is no folder. */
static const char *path_in_folder(const detection *self, const char *name)
{
    if (!self->folder)
        return NULL;
    const char *path = thal_path_join(&self->config->arena, self->folder, name);
    self->config->message.store->failed |= !path;
    return path;
}

static bool is_in_folder(const detection *self, const model_format *format)
{
    const char *path = path_in_folder(self, format->file_name);
    return path && thal_path_exists(path);
}

/* Searches the formats of `backend`, or all of them if it is "". */
static const model_format *find_by_file(const detection *self, const char *backend)
{
    const char *file_name = thal_pb_string(self->config->message, "default_model_filename");
    for (size_t i = 0; i < self->format_count; i++) {
        const model_format *format = &self->formats[i];
        if (*backend && strcmp(format->backend, backend) != 0)
            continue;
        if (*file_name ? suits_name(self, format, file_name) : is_in_folder(self, format))
            return format;
    }
    return find_backend(self, backend);
}

/* A config may name the backend that the file's own is `part_of`, as TensorFlow for Keras. */
static const model_format *prefer_part(const detection *self, const model_format *format)
{
    const model_format *found = find_by_file(self, "");
    const char *whole = found ? thal_backend_traits_of(found->backend)->part_of : NULL;
    if (!whole || strcmp(whole, format->backend) != 0)
        return format;
    thal_pb_clear(self->config->message, "platform");
    return found;
}

static bool is_model_of(const detection *self, const thal_backend_traits *backend, const char *name)
{
    return backend->is_model_file(name, path_in_folder(self, name));
}

/* Gives the file that `backend` recognizes, or NULL. Only default_model_filename counts, if set. */
static thal_status find_by_content(const detection *self, const thal_backend_traits *backend,
                                   const char **out_name)
{
    thal_config *config = self->config;
    const char *given = thal_pb_string(config->message, "default_model_filename");
    *out_name = *given && is_model_of(self, backend, given) ? given : NULL;
    if (*given || !self->folder || !thal_path_is_directory(self->folder))
        return THAL_OK;
    const char **names;
    size_t count;
    THAL_TRY(thal_directory_list(&config->arena, self->folder, &names, &count));
    for (size_t i = 0; i < count; i++) {
        if (!is_model_of(self, backend, names[i]))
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

/* Leaves *backend alone unless one recognizes a file. */
static thal_status find_backend_by_content(const detection *self, const char **backend)
{
    const char *found = NULL;
    for (size_t i = 0; !found && thal_backend_traits_at(i); i++) {
        const thal_backend_traits *it = thal_backend_traits_at(i);
        if (it->is_model_file)
            THAL_TRY(find_by_content(self, it, &found));
        if (found)
            *backend = it->name;
    }
    return THAL_OK;
}

static thal_status fail_platform(const detection *self, const char *platform,
                                 const model_format *expected)
{
    const thal_config *config = self->config;
    if (expected)
        return thal_config_fail(config, config->message, "platform",
                                "platform \"%s\" does not go with backend \"%s\"; remove the "
                                "platform, or write platform: \"%s\"",
                                platform, expected->backend, expected->platform);
    thal_spelling spelling = {.typed = platform};
    for (size_t i = 0; i < self->format_count; i++) {
        const char *known = self->formats[i].platform;
        if (strcasestr(known, platform)) {
            spelling.best = known;
            break;
        }
        thal_spelling_offer(&spelling, known);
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

/* A file that only its content identifies goes undetected when it is empty or a Git LFS pointer. */
static thal_status check_substance(const detection *self, const char *name)
{
    const char *path = path_in_folder(self, name);
    return path ? thal_file_check_substance(path) : THAL_OK;
}

/* The files in the version folder, and the first that has a known suffix but the wrong name. */
typedef struct folder_survey {
    const char **names;
    size_t count;
    const char *misnamed; /* May be NULL. */
    const char *right_name;
} folder_survey;

static thal_status survey_folder(const detection *self, folder_survey *out)
{
    *out = (folder_survey){0};
    if (self->folder)
        THAL_TRY(thal_directory_list(&self->config->arena, self->folder, &out->names, &out->count));
    for (size_t i = 0; i < out->count * self->format_count && !out->misnamed; i++) {
        const char *name = out->names[i / self->format_count];
        const model_format *format = &self->formats[i % self->format_count];
        if (suits_name(self, format, name) && strcmp(name, format->file_name) != 0) {
            out->misnamed = name;
            out->right_name = format->file_name;
        }
    }
    return THAL_OK;
}

static thal_status fail_lone_file(const detection *self)
{
    const thal_config *config = self->config;
    THAL_TRY(check_substance(self, self->lone_file));
    if (strcasestr(self->lone_file, ".pbtxt"))
        return thal_config_fail(config, config->message, NULL,
                                "this is a config, not a model; name the model's folder instead");
    return thal_config_fail(config, config->message, NULL,
                            "this is no XGBoost or LightGBM model, and the file's suffix does "
                            "not tell which backend runs it; name it *.onnx, *.pt, *.pt2, "
                            "*.py, *.xml, *.plan, *.joblib or *.graphdef, or serve "
                            "a model folder whose config.pbtxt names the backend");
}

static thal_status fail_undetected(const detection *self)
{
    const thal_config *config = self->config;
    if (self->lone_file)
        return fail_lone_file(self);
    folder_survey found;
    THAL_TRY(survey_folder(self, &found));
    if (found.misnamed)
        return thal_config_fail(config, config->message, "default_model_filename",
                                "cannot tell which backend runs this model; rename '%s' to "
                                "%s, or write default_model_filename: \"%s\" in config.pbtxt",
                                found.misnamed, found.right_name, found.misnamed);
    if (found.count == 1)
        THAL_TRY(check_substance(self, found.names[0]));
    return thal_config_fail(
        config, config->message, "default_model_filename",
        "cannot tell which backend runs this model, as '%s' holds %s%s; put model.onnx, model.py, "
        "model.pt, model.xml, model.plan or model.savedmodel there, or name a backend in "
        "config.pbtxt, as in backend: "
        "\"onnxruntime\"",
        self->folder ? self->folder : config->directory, found.count ? found.names[0] : "nothing",
        found.count > 1 ? " and others" : "");
}

/* A name such as yolo.v8 is seldom meant to choose the backend 'v8'. */
static void doubt_backend_in_name(const detection *self, const char *backend)
{
    folder_survey found;
    thal_status_free(survey_folder(self, &found));
    if (found.misnamed)
        thal_config_warn(self->config, self->config->message, NULL,
                         "the backend '%s' is taken from the end of the model's name, as there is "
                         "no model file of a known name; if '%s' is the model, rename it to %s",
                         backend, found.misnamed, found.right_name);
}

static void adopt(thal_pb message, const model_format *format)
{
    thal_pb_set_string(message, "backend", format->backend);
    if (!thal_pb_has(message, "platform"))
        thal_pb_set_string(message, "platform", format->platform);
    if (!thal_pb_has(message, "default_model_filename"))
        thal_pb_set_string(message, "default_model_filename", format->file_name);
}

static thal_status adopt_by_content(const detection *self, const thal_backend_traits *backend)
{
    thal_pb message = self->config->message;
    thal_pb_set_string(message, "backend", backend->name);
    if (thal_pb_has(message, "default_model_filename"))
        return THAL_OK;
    const char *usual = backend->default_file(message);
    const char *found = NULL;
    if (!is_model_of(self, backend, usual))
        THAL_TRY(find_by_content(self, backend, &found));
    thal_pb_set_string(message, "default_model_filename", found ? found : usual);
    return THAL_OK;
}

static thal_status detect(const detection *self)
{
    thal_pb message = self->config->message;
    const char *backend = thal_pb_string(message, "backend");
    const char *platform = thal_pb_string(message, "platform");

    /* Tutorials teach platform: "onnxruntime", which is the name of a backend. */
    const model_format *alias = find_backend(self, platform);
    if (alias && (!*backend || strcmp(backend, platform) == 0)) {
        backend = alias->backend;
        if (*alias->platform) {
            platform = "";
            thal_pb_clear(message, "platform");
        }
    }

    const model_format *format = find_platform(self, platform);
    if (!format || (*backend && strcmp(backend, format->backend) != 0)) {
        /* A backend without platforms of its own, such as python, may be given any. */
        format = find_by_file(self, backend);
        if (*platform && (format ? *format->platform : !*backend))
            return fail_platform(self, platform, *backend ? format : NULL);
    }
    if (!*backend && !*platform && (!format || self->lone_file))
        THAL_TRY(find_backend_by_content(self, &backend));

    if (!format && !*backend) {
        const char *dot = self->lone_file ? NULL : strchr(self->config->name, '.');
        if (!dot || !dot[1] || (dot[1] >= '0' && dot[1] <= '9'))
            return fail_undetected(self);
        backend = dot + 1;
        thal_pb_set_string(message, "backend", backend);
        format = find_backend(self, backend);
        if (!thal_backend_traits_of(backend)->name)
            doubt_backend_in_name(self, backend);
    }
    const thal_backend_traits *named = thal_backend_traits_of(backend);
    if (named->is_model_file)
        return adopt_by_content(self, named);
    if (format)
        adopt(message, prefer_part(self, format));
    return THAL_OK;
}

thal_status thal_backend_detect(thal_config *config, const thal_config_source *source)
{
    detection self = {
        .config = config, .folder = source->version_directory, .lone_file = source->file_name};
    for (int tier = 0; tier <= THAL_LAST_FORMAT_TIER; tier++) {
        for (size_t i = 0; thal_backend_traits_at(i); i++)
            THAL_TRY(add_formats(&self, thal_backend_traits_at(i), tier));
    }
    THAL_TRY(detect(&self));
    config->traits = thal_backend_traits_of(thal_pb_string(config->message, "backend"))->config;
    return THAL_OK;
}
