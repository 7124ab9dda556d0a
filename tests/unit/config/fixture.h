/* Gives each test a model folder called "m", with an empty version 1. */
#ifndef THAL_CONFIG_FIXTURE_H
#define THAL_CONFIG_FIXTURE_H

#include "base/checked.h"
#include "model/discovery/detect.h"
#include "os/file.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include <cmocka.h>

typedef struct fixture {
    thal_arena arena;
    thal_schema *schema;
    thal_config_source source;
    thal_config_options options;
    thal_config *config;
} fixture;

static inline const char *path_in(fixture *f, const char *name)
{
    return thal_path_join(&f->arena, f->source.directory, name);
}

static inline int fixture_setup(void **state)
{
    fixture *f = calloc(1, sizeof *f);
    assert_non_null(f);
    *state = f;
    assert_null(thal_schema_create(&f->schema));
    f->options = (thal_config_options){
        .detect_backend = thal_backend_detect, .auto_complete = true, .default_max_batch_size = 4};
    f->source.name = "m";
    f->source.directory = mkdtemp(thal_arena_string(&f->arena, P_tmpdir "/thalassa-XXXXXX"));
    assert_non_null(f->source.directory);
    f->source.version_directory = path_in(f, "1");
    return mkdir(f->source.version_directory, 0700);
}

static inline int remove_entry(const char *path, const struct stat *info, int kind,
                               struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static inline int fixture_teardown(void **state)
{
    fixture *f = *state;
    int result = nftw(f->source.directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    thal_config_destroy(f->config);
    thal_schema_destroy(f->schema);
    thal_arena_deinit(&f->arena);
    free(f);
    return result;
}

#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

static inline void write_file(fixture *f, const char *name, const char *text)
{
    FILE *file = fopen(path_in(f, name), "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

/* Reads `text` (NULL leaves the folder as it is) and completes a clone, as the server does. */
static inline thal_status try_load(fixture *f, const char *text, const thal_signature *signature)
{
    thal_config *original;
    thal_config_destroy(f->config);
    f->config = NULL;
    if (text)
        write_file(f, "config.pbtxt", text);
    THAL_TRY(thal_config_read(f->schema, &f->source, &f->options, &original));
    assert_null(thal_config_clone(original, &f->config));
    thal_config_destroy(original);
    return thal_config_complete(f->config, signature);
}

static inline const thal_config *load(fixture *f, const char *text, const thal_signature *signature)
{
    thal_status status = try_load(f, text, signature);
    if (status)
        fail_msg("%s gave %s", text ? text : "no config", thal_status_message(status));
    return f->config;
}

typedef struct mistake {
    const char *text;
    int line; /* 0 if the message can have none. */
    const char *fix;
} mistake;

static inline void assert_refused(fixture *f, mistake wrong, const thal_signature *signature)
{
    thal_status status = try_load(f, wrong.text, signature);
    const char *message = status ? thal_status_message(status) : "accepted";
    const char *place = wrong.line ? thal_arena_printf(&f->arena, "/config.pbtxt:%d: ", wrong.line)
                                   : f->source.directory;
    if (!strstr(message, place) || !strstr(message, wrong.fix))
        fail_msg("%s gave %s", wrong.text ? wrong.text : "no config", message);
    thal_status_free(status);
}

static inline void assert_field(const fixture *f, const char *path, const char *expected)
{
    const char *value = thal_pb_lookup(f->config->message, path);
    if (value && expected ? strcmp(value, expected) != 0 : value != expected)
        fail_msg("%s is %s", path, value ? value : "absent");
}

#endif
