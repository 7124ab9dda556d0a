/* Loaded models without a plug-in: a real config, instances and statistics around a backend table
 * that the test supplies. */
#ifndef THAL_TEST_MOCK_MODEL_H
#define THAL_TEST_MOCK_MODEL_H

#include "config/fixture.h"
#include "expect.h"
#include "model/instance.h"
#include "model/watchdog.h"

typedef struct mock_server {
    fixture *files;
    thal_budget budget;
    thal_runtime runtime;
    thal_model *models[4];
    size_t model_count;
} mock_server;

static inline void mock_server_init(mock_server *server)
{
    void *files;
    assert_int_equal(fixture_setup(&files), 0);
    *server = (mock_server){.files = files};
    expect_ok(
        thal_metrics_create(&(thal_metrics_options){0}, &server->budget, &server->runtime.metrics));
    expect_ok(thal_runtime_init(&server->runtime));
}

/* The model lasts as long as the server. `state` is what its backend's functions are given. */
static inline thal_model *mock_load(mock_server *server, const char *name, const char *text,
                                    thal_backend backend, void *state)
{
    fixture *files = server->files;
    files->source.name = name;
    load(files, thal_arena_printf(&files->arena, "backend: 'mock' %s", text), NULL);
    thal_model *model = calloc(1, sizeof *model);
    if (!model || server->model_count == THAL_COUNT(server->models))
        abort();
    server->models[server->model_count++] = model;
    *model = (thal_model){.runtime = &server->runtime,
                          .config = files->config,
                          .info = {.name = name, .version = 1},
                          .backend = backend,
                          .state = state,
                          .settings_lock = PTHREAD_MUTEX_INITIALIZER};
    files->config = NULL;
    thal_pins_init(&model->activity);
    expect_ok(thal_stats_create(server->runtime.metrics, model->config->message, 1, &model->stats));
    expect_ok(thal_sequence_inputs_init(&model->sequence, model->config));
    expect_ok(
        thal_config_plan_instances(model->config, files->source.version_directory, &model->plan));
    model->instance_count = model->plan.count;
    model->instances = THAL_ARENA_NEW(&model->arena, thal_instance, model->instance_count);
    for (size_t i = 0; i < model->instance_count; i++)
        expect_ok(thal_instance_init(&model->instances[i], model, &model->plan.instances[i]));
    if (backend.run)
        expect_ok(thal_watchdog_create(model, &model->watchdog));
    return model;
}

static inline void mock_server_deinit(mock_server *server)
{
    for (size_t i = 0; i < server->model_count; i++) {
        thal_model *model = server->models[i];
        thal_config *config = model->config;
        thal_model_close(model);
        thal_stats_destroy(model->stats);
        thal_model_destroy(model);
        thal_config_destroy(config);
    }
    thal_runtime_deinit(&server->runtime);
    thal_metrics_destroy(server->runtime.metrics);
    assert_int_equal(fixture_teardown(&(void *){server->files}), 0);
}

#endif
