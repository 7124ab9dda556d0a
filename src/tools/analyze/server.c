#include "tools/analyze/server.h"

#include "base/arena.h"
#include "base/checked.h"
#include "base/clock.h"
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_LIMIT_S 30
#define STOP_LIMIT_S 5

enum {
    HTTP,
    GRPC,
    METRICS,
    PORT_COUNT
};

static const struct {
    const char *flag;
    const char *announcement;
} services[PORT_COUNT] = {
    {"http", "Started HTTPService at 127.0.0.1:"},
    {"grpc", "Started GRPCInferenceService at 127.0.0.1:"},
    {"metrics", "Started Metrics Service at 127.0.0.1:"},
};

/* For a server that cannot be given port 0 and then say which it got. */
static thal_status pick_ports(unsigned ports[PORT_COUNT])
{
    int sockets[PORT_COUNT];
    int error = 0;
    for (size_t i = 0; i < PORT_COUNT; i++) {
        struct sockaddr_in address = {.sin_family = AF_INET,
                                      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        socklen_t size = sizeof address;
        sockets[i] = thal_os_socket(AF_INET);
        if (sockets[i] < 0 || bind(sockets[i], (struct sockaddr *)&address, size) != 0 ||
            getsockname(sockets[i], (struct sockaddr *)&address, &size) != 0)
            error = errno;
        ports[i] = ntohs(address.sin_port);
    }
    for (size_t i = 0; i < PORT_COUNT; i++) {
        if (sockets[i] >= 0)
            close(sockets[i]);
    }
    return error ? thal_fail_errno(error, "cannot find a free port on 127.0.0.1") : THAL_OK;
}

static const char **make_arguments(thal_arena *arena, const char *program,
                                   const thal_analyze_options *options, const unsigned *ports)
{
    const char **words = THAL_ARENA_NEW(arena, const char *, options->server_flags.count + 16);
    char *ours = THAL_ARENA_NEW(arena, char, PATH_MAX);
    if (!words || !ours)
        return NULL;
    size_t count = 0;
    words[count++] = program ? program : thal_os_program_path(ours) == 0 ? ours : "thalassa";
    if (!program)
        words[count++] = "serve";
    words[count++] = thal_arena_printf(arena, "--model-repository=%s", options->repository);
    words[count++] = "--metrics-interval-ms=100";
    for (size_t i = 0; i < options->server_flags.count; i++)
        words[count++] = options->server_flags.items[i];
    words[count++] = "--model-control-mode=explicit";
    for (size_t i = 0; i < PORT_COUNT; i++) {
        words[count++] = thal_arena_printf(arena, "--%s-address=127.0.0.1", services[i].flag);
        words[count++] = thal_arena_printf(arena, "--%s-port=%u", services[i].flag, ports[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (!words[i])
            return NULL;
    }
    return words;
}

/* Python would otherwise leave __pycache__ in the source repository. */
static const char **make_environment(thal_arena *arena)
{
    size_t count = 0;
    while (environ[count])
        count++;
    const char **variables = THAL_ARENA_NEW(arena, const char *, count + 2);
    if (variables) {
        memcpy(variables, environ, count * sizeof *variables);
        variables[count] = "PYTHONDONTWRITEBYTECODE=1";
    }
    return variables;
}

static thal_status spawn(thal_own_server *server, thal_arena *arena, const char *program,
                         const thal_analyze_options *options)
{
    unsigned ports[PORT_COUNT] = {0};
    if (program)
        THAL_TRY(pick_ports(ports));
    const char **words = make_arguments(arena, program, options, ports);
    const char **variables = make_environment(arena);
    if (!words || !variables)
        return thal_fail_memory();
    int log = thal_os_anonymous_file("server-log", 0);
    if (log < 0)
        return thal_fail_errno(errno, "cannot make a file for its log");
    thal_child_options child = {.arguments = words, .environment = variables, .output = log};
    *server = (thal_own_server){.log = log};
    int error =
        fcntl(log, F_SETFL, O_APPEND) == 0 ? thal_child_start(&server->child, &child) : errno;
    if (error) {
        close(log);
        return error == ENOENT || error == EACCES || error == ENOEXEC || error == ENOTDIR
                   ? thal_fail(THAL_UNAVAILABLE, "it is not a program that can be run")
                   : thal_fail_errno(error, "cannot start a process");
    }
    return THAL_OK;
}

/* Does not reap the process, so that its id cannot be reused. */
static bool has_ended(const thal_own_server *server)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)server->child.pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           info.si_pid;
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 5 * THAL_NS_PER_MS}, NULL);
}

static bool read_addresses(thal_own_server *server, const char *log)
{
    uint16_t ports[PORT_COUNT];
    for (size_t i = 0; i < PORT_COUNT; i++) {
        const char *line = strstr(log, services[i].announcement);
        if (!line || !strchr(line, '\n'))
            return false;
        ports[i] = (uint16_t)strtoul(line + strlen(services[i].announcement), NULL, 10);
    }
    snprintf(server->http_address, sizeof server->http_address, "127.0.0.1:%u", ports[HTTP]);
    snprintf(server->grpc_address, sizeof server->grpc_address, "127.0.0.1:%u", ports[GRPC]);
    snprintf(server->metrics_url, sizeof server->metrics_url, "http://127.0.0.1:%u/metrics",
             ports[METRICS]);
    return true;
}

static const char *last_line(char *log)
{
    size_t size = strlen(log);
    while (size && log[size - 1] == '\n')
        log[--size] = '\0';
    const char *newline = strrchr(log, '\n');
    if (newline)
        return newline + 1;
    return size ? log : "it ended without a word";
}

static thal_status await_ports(thal_own_server *server, const atomic_bool *interrupted)
{
    uint64_t deadline_ns = thal_deadline(thal_now_ns(), START_LIMIT_S, THAL_NS_PER_S);
    for (; thal_now_ns() < deadline_ns; pause_briefly()) {
        char log[65536];
        bool ended = has_ended(server);
        ssize_t size = pread(server->log, log, sizeof log - 1, 0);
        log[THAL_MAX(size, 0)] = '\0';
        if (ended)
            return thal_fail(THAL_UNAVAILABLE, "%s", last_line(log));
        if (read_addresses(server, log))
            return THAL_OK;
        if (*interrupted)
            return thal_fail(THAL_CANCELLED, "interrupted");
    }
    return thal_fail(THAL_UNAVAILABLE, "its log announced no HTTP, gRPC and metrics ports in %d s",
                     START_LIMIT_S);
}

thal_status thal_own_server_start(thal_own_server *server, const char *program,
                                  const thal_analyze_options *options)
{
    thal_arena arena = {0};
    thal_status status = spawn(server, &arena, program, options);
    thal_arena_deinit(&arena);
    if (!status)
        status = await_ports(server, options->interrupted);
    if (status)
        thal_own_server_stop(server);
    return status;
}

void thal_own_server_stop(thal_own_server *server)
{
    if (!server->child.pid)
        return;
    kill(server->child.pid, SIGTERM);
    uint64_t deadline_ns = thal_deadline(thal_now_ns(), STOP_LIMIT_S, THAL_NS_PER_S);
    while (!has_ended(server) && thal_now_ns() < deadline_ns)
        pause_briefly();
    thal_child_end(&server->child);
    close(server->log);
    *server = (thal_own_server){0};
}

double thal_own_server_memory_bytes(const thal_own_server *server)
{
    return server->child.pid ? (double)thal_os_family_bytes(server->child.pid) : 0;
}
