#include "tools/check/check.h"

#include "base/clock.h"
#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    UNLOAD_TIMEOUT_S = 30
};

typedef struct checker {
    thal_check_report *report;
    thal_service *service;
    pthread_mutex_t lock; /* Guards the report, to which any thread may add a warning. */
    bool out_of_memory;
} checker;

/* Each version of a model repeats its config's warnings, so a message is kept once. */
static void add(checker *self, thal_check_messages *list, const char *text, size_t size)
{
    while (size && text[size - 1] == '\n')
        size--;
    for (size_t i = 0; i < list->count; i++) {
        if (thal_view_is((thal_view){text, size}, list->items[i]))
            return;
    }
    thal_arena *arena = &self->report->arena;
    const char *copy = thal_arena_copy(arena, text, size);
    const char **items = thal_arena_grow(arena, list->items, list->count, sizeof *items);
    if (!copy || !items) {
        self->out_of_memory = true;
        return;
    }
    items[list->count++] = copy;
    list->items = items;
}

static void add_problems(checker *self, thal_check_messages *list, const char *text)
{
    do {
        size_t size = strcspn(text, THAL_CONFIG_SEPARATOR);
        add(self, list, text, size);
        text += size;
    } while (*text++);
}

static void receive_warning(void *context, const char *message)
{
    checker *self = context;
    pthread_mutex_lock(&self->lock);
    add(self, &self->report->warnings, message, strlen(message));
    pthread_mutex_unlock(&self->lock);
}

static thal_status write_config(void *text, const thal_config *config)
{
    thal_pb_write_text(config->message, text);
    return ((thal_text *)text)->failed ? thal_fail_memory() : THAL_OK;
}

static thal_status keep_config(checker *self, thal_check_model *model)
{
    thal_text text = {0};
    thal_status status = thal_service_read_config(self->service, model->name, THAL_LATEST_VERSION,
                                                  write_config, &text);
    model->config = thal_arena_string(&self->report->arena, thal_text_string(&text));
    self->out_of_memory |= !model->config;
    thal_text_deinit(&text);
    return status;
}

/* The index has one row for each version, and a model's rows are together. */
static thal_status read_index(checker *self, thal_pb index)
{
    thal_check_report *report = self->report;
    size_t count = thal_pb_count(index, "models");
    report->models = THAL_ARENA_NEW(&report->arena, thal_check_model, count + 1);
    if (!report->models)
        return thal_fail_memory();
    thal_check_model *model = NULL;
    for (size_t i = 0; i < count; i++) {
        thal_pb row = thal_pb_child_at(index, "models", i);
        const char *name = thal_arena_string(&report->arena, thal_pb_string(row, "name"));
        if (!name)
            return thal_fail_memory();
        if (!model || strcmp(model->name, name) != 0)
            model = &report->models[report->model_count++];
        model->name = name;
        thal_view version = thal_pb_view(row, "version");
        if (thal_view_is(thal_pb_view(row, "state"), "READY")) {
            add(self, &model->versions, version.data, version.size);
            THAL_TRY(model->config ? THAL_OK : keep_config(self, model));
        } else if (thal_pb_has(row, "reason")) {
            add_problems(self, &model->problems, thal_pb_string(row, "reason"));
        }
    }
    if (!count)
        add_problems(self, &report->problems,
                     "there is no model to check; name a model repository, one model's folder or "
                     "a model file");
    return THAL_OK;
}

static thal_status load_and_gather(checker *self)
{
    size_t failed_count;
    thal_status unreadable = thal_service_start(self->service, &failed_count);
    thal_call call;
    thal_call_init(&call, self->service, thal_service_operation("RepositoryIndex"));
    thal_service_call_blocking(&call);

    thal_status status = THAL_OK;
    pthread_mutex_lock(&self->lock);
    if (unreadable)
        add_problems(self, &self->report->problems, thal_status_message(unreadable));
    else
        status = call.status ? thal_status_clone(call.status) : read_index(self, call.response);
    pthread_mutex_unlock(&self->lock);
    thal_call_deinit(&call);
    thal_status_free(unreadable);
    return status;
}

/* If the time runs out, threads are still at work, so nothing may be freed. */
static void unload(checker *self)
{
    thal_service_begin_stop(self->service);
    if (thal_service_stop(self->service,
                          thal_deadline(thal_now_ns(), UNLOAD_TIMEOUT_S, THAL_NS_PER_S))) {
        thal_service_destroy(self->service);
        return;
    }
    thal_text text = {0};
    pthread_mutex_lock(&self->lock);
    add_problems(self, &self->report->problems,
                 "a model would not unload; make sure that its finalize returns");
    thal_check_write_text(self->report, &text);
    fputs(thal_text_string(&text), stderr);
    _exit(EXIT_FAILURE);
}

thal_status thal_check_run(const thal_service_options *options, thal_check_report *out_report)
{
    *out_report = (thal_check_report){0};
    checker self = {.report = out_report, .lock = PTHREAD_MUTEX_INITIALIZER};
    thal_service_options thorough = *options;
    thorough.every_problem = true;
    thorough.cache_size = 1; /* Without a cache, each model that enables one would get a warning. */
    thal_log_configure(&(thal_log_options){.warnings = true});
    thal_log_divert(receive_warning, &self);
    thal_status status = thal_service_create(&thorough, &self.service);
    if (!status) {
        status = load_and_gather(&self);
        unload(&self);
    }
    thal_log_divert(NULL, NULL);
    return !status && self.out_of_memory ? thal_fail_memory() : status;
}

void thal_check_report_deinit(thal_check_report *report)
{
    thal_arena_deinit(&report->arena);
}
