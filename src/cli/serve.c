/* The life of a server: check, load, open the ports, wait for a signal, drain. */
#include "base/clock.h"
#include "cli/commands.h"
#include "cli/example.h"
#include "cli/exit_timer.h"
#include "cli/launcher.h"
#include "cli/model_table.h"
#include "cli/ports.h"
#include "cli/reloader.h"
#include "cli/signals.h"
#include "observe/log_file.h"
#include "observe/server_log.h"
#include "os/os.h"
#include "os/system.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct server {
    const thal_serve_options *options;
    thal_arena arena;
    thal_signals signals;
    thal_reloader reloader;
    thal_exit_timer exit_timer;
    thal_launcher launcher;
    thal_service_options service_options;
    thal_service *service;
    thal_ports ports;
} server;

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static thal_status refuse_failed_models(server *self, size_t failed_count)
{
    thal_text table = {0};
    size_t ready_count;
    thal_log_status(THAL_LOG_ERROR, thal_model_table_write(self->service, &table, &ready_count));
    /* The table is logged separately, because a status's message has a length limit. */
    thal_log(THAL_LOG_ERROR, "Not every model is ready\n%s", thal_text_string(&table));
    thal_text_deinit(&table);
    return thal_fail(THAL_UNAVAILABLE,
                     "%zu model%s failed to load; fix what the log's table says, or pass "
                     "--exit-on-error=false to serve the others",
                     failed_count, plural(failed_count));
}

static void log_serving(server *self)
{
    thal_text tables = {0};
    size_t ready_count;
    thal_log_status(THAL_LOG_ERROR, thal_model_table_write(self->service, &tables, &ready_count));
    thal_text_add(&tables, "\n");
    thal_ports_describe(&self->ports, &tables);
    thal_log(THAL_LOG_INFO, "Thalassa is serving %zu model%s\n%s", ready_count, plural(ready_count),
             thal_text_string(&tables));
    thal_text_deinit(&tables);
}

static thal_status add_example(thal_arena *arena, thal_service_options *service)
{
    thal_repository_options *models = &service->models;
    const char **paths = THAL_ARENA_NEW(arena, const char *, models->path_count + 1);
    if (!paths)
        return thal_fail_memory();
    for (size_t i = 0; i < models->path_count; i++)
        paths[i] = models->paths[i];
    models->paths = paths;
    return thal_example_find(arena, service->backend_settings, service->backend_setting_count,
                             &paths[models->path_count++]);
}

static thal_status start(server *self)
{
    const thal_serve_options *options = self->options;
    thal_log(THAL_LOG_INFO, "Thalassa " THAL_VERSION " is starting");
    thal_log(THAL_LOG_VERBOSE, "Using %u event loop%s and a byte budget of %zu",
             options->loop_count, plural(options->loop_count), options->service.byte_budget);
    thal_flags_warn(&options->parser);
    if (!options->allow_http && !options->allow_grpc)
        thal_log(THAL_LOG_WARNING, "no client can reach the models; set --allow-http or "
                                   "--allow-grpc to true");
    THAL_TRY(thal_launcher_init(&self->launcher, options->launcher_fd));
    THAL_TRY(thal_ports_check(&self->ports));
    THAL_TRY(thal_ports_protect(&self->ports));
    THAL_TRY(thal_reloader_start(&self->reloader, &self->ports.protection));
    if (options->example)
        THAL_TRY(add_example(&self->arena, &self->service_options));
    THAL_TRY(thal_service_create(&self->service_options, &self->service));
    size_t failed_count = 0;
    THAL_TRY(thal_service_start(self->service, &failed_count));
    if (failed_count && options->exit_on_error)
        return refuse_failed_models(self, failed_count);
    thal_signals_expect(&self->signals);
    THAL_TRY(thal_ports_open(&self->ports, self->service));
    log_serving(self);
    if (options->example)
        thal_log_status(THAL_LOG_WARNING, thal_example_invite(&self->arena, &self->ports));
    if (options->launcher_fd) /* It may read the log as soon as it hears. */
        thal_log_files_flush(thal_now_ns() + THAL_NS_PER_S);
    thal_launcher_announce(&self->launcher, &self->ports);
    return THAL_OK;
}

/* Load balancers take a while to notice that a server is no longer ready. */
static void serve_until_asked_to_stop(server *self)
{
    thal_signals_wait(&self->signals);
    unsigned grace_s = self->options->shutdown_grace_s;
    thal_exit_timer_start(&self->exit_timer, grace_s);
    thal_service_fail_readiness(self->service);
    thal_ports_announce_leaving(&self->ports);
    if (grace_s)
        thal_log(THAL_LOG_INFO, "No longer ready; serving for another %u s", grace_s);
    while (grace_s)
        grace_s = sleep(grace_s);
}

static void drain(server *self)
{
    thal_exit_timer *timer = &self->exit_timer;
    thal_service_begin_stop(self->service);
    if (!thal_ports_drain(&self->ports, timer->deadline_ns))
        thal_exit_timer_expire(timer);
    thal_exit_timer_set_stage(timer, "models were still running or unloading");
    if (!thal_service_stop(self->service, timer->deadline_ns))
        thal_exit_timer_expire(timer);
}

/* The exit timer is running, and ends any wait here. False if exit handlers must not run. */
static bool stop(server *self)
{
    thal_exit_timer *timer = &self->exit_timer;
    if (self->service)
        drain(self);
    thal_exit_timer_set_stage(timer, "a key, certificate or log file was still being reloaded");
    thal_reloader_stop(&self->reloader);
    thal_exit_timer_set_stage(timer, "the ports were still closing");
    thal_ports_deinit(&self->ports);
    thal_launcher_deinit(&self->launcher);
    thal_exit_timer_set_stage(timer, "traces were still being written, or threads still at work");
    return thal_service_destroy(self->service);
}

/* A connection takes a descriptor, and the usual soft limit of 1024 is there for select alone. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int print_failure(const char *program, thal_status status)
{
    fprintf(stderr, "%s: %s\n", program, thal_status_message(status));
    thal_status_free(status);
    return EXIT_FAILURE;
}

/* The failure always reaches standard error, even if the log goes elsewhere or is off. */
static void report_failure(const char *program, const thal_log_options *log, thal_status status)
{
    if (!log->errors || (log->path && log->path[0]))
        print_failure(program, thal_status_clone(status));
    thal_log_status(THAL_LOG_ERROR, status);
}

/* Starts the threads that last as long as the process. */
static thal_status prepare_process(server *self)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A write past `ulimit -f` then fails as one to a full disk. */
    raise_descriptor_limit();
    /* One malloc arena for every two cores. glibc's default is eight for each of the host's cores,
     * and each arena but the first keeps up to 64 MiB of free memory, even when trimmed. The limit
     * costs a tiny model about 2% of its requests/s. Resident memory has been shown to stay level
     * on two cores only; with more, it can vary by that much for each arena. */
    thal_os_limit_heaps((thal_system_cpu_count() + 1) / 2);
    THAL_TRY(thal_server_log_start(&self->options->log));
    thal_reloader_init(&self->reloader);
    THAL_TRY(thal_signals_init_for_server(&self->signals, &self->reloader));
    return thal_exit_timer_init(&self->exit_timer, self->options->exit_timeout_s);
}

static int serve(const char *program, const thal_serve_options *options)
{
    static server self; /* Those threads use it while exit handlers run. */
    self = (server){.options = options, .service_options = options->service};
    thal_status status = prepare_process(&self);
    if (status)
        return print_failure(program, status);
    thal_ports_init(&self.ports, options);

    status = start(&self);
    int result = status ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status) {
        report_failure(program, &options->log, status);
        thal_exit_timer_start(&self.exit_timer, 0);
    } else {
        serve_until_asked_to_stop(&self);
    }
    bool is_whole = stop(&self);
    if (result == EXIT_SUCCESS)
        thal_log(THAL_LOG_INFO, "Thalassa has stopped");
    thal_exit_timer_set_stage(&self.exit_timer, "the logs were still being written");
    thal_server_log_finish(THAL_NEVER);
    if (!is_whole)
        _exit(result);
    thal_exit_timer_set_stage(&self.exit_timer, "a library's exit handler was still running");
    thal_arena_deinit(&self.arena);
    return result;
}

static int print_help(bool as_triton)
{
    fputs(as_triton ? "Usage: tritonserver --model-repository=PATH [FLAG...]\n\n"
                    : "Usage: thalassa serve PATH... [FLAG...]\n\n"
                      "A PATH is a model repository, one model's folder or a model file.\n",
          stdout);
    thal_flags_print_help(
        "A BOOL is true or false. A SIZE is in bytes, and may end in K, M or G.\n",
        thal_serve_flags());
    return as_triton ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(char *const *arguments, size_t count, bool as_triton)
{
    const char *program = as_triton ? "tritonserver" : "thalassa";
    if (count == 1 && strcmp(arguments[0], "-h") == 0)
        return print_help(as_triton);
    thal_serve_options options;
    thal_status status = thal_serve_options_init(&options, arguments, count, as_triton);
    int result = status            ? print_failure(program, status)
                 : options.help    ? print_help(as_triton)
                 : options.version ? thal_command_version(NULL, 0)
                                   : serve(program, &options);
    thal_serve_options_deinit(&options);
    return result;
}

int thal_command_serve(char *const *arguments, size_t count)
{
    return run(arguments, count, false);
}

int thal_command_tritonserver(char *const *arguments, size_t count)
{
    return run(arguments, count, true);
}
