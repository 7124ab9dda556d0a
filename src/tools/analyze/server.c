#include "tools/analyze/server.h"

#include "base/arena.h"
#include "base/checked.h"
#include "base/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_LIMIT_S 30
#define STOP_LIMIT_S 5
#define MAX_ANCESTORS 16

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
        sockets[i] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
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
    if (!words)
        return NULL;
    size_t count = 0;
    words[count++] = program ? program : "thalassa";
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

/* In a process group of its own, the server does not get the terminal's Ctrl-C. */
static _Noreturn void become_server(const char *program, const char **words, const char **variables,
                                    int log, pid_t parent)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (input >= 0 && setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
        getppid() == parent && dup2(input, STDIN_FILENO) >= 0 && dup2(log, STDOUT_FILENO) >= 0 &&
        dup2(log, STDERR_FILENO) >= 0)
        execvpe(program ? program : "/proc/self/exe", (char *const *)words,
                (char *const *)variables);
    static const char excuse[] = "it is not a program that can be run";
    (void)!write(log, excuse, sizeof excuse - 1);
    _exit(127);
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
    int log = memfd_create("server-log", MFD_CLOEXEC);
    if (log < 0)
        return thal_fail_errno(errno, "cannot make a file for its log");
    pid_t parent = getpid();
    pid_t pid = fcntl(log, F_SETFL, O_APPEND) == 0 ? fork() : -1;
    if (pid == 0)
        become_server(program, words, variables, log, parent);
    if (pid < 0) {
        thal_status status = thal_fail_errno(errno, "cannot start a process");
        close(log);
        return status;
    }
    *server = (thal_own_server){.pid = pid, .log = log};
    return THAL_OK;
}

/* Leaves it a zombie, so that its id stays ours. */
static bool has_ended(const thal_own_server *server)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)server->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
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
    if (!server->pid)
        return;
    kill(server->pid, SIGTERM);
    uint64_t deadline_ns = thal_deadline(thal_now_ns(), STOP_LIMIT_S, THAL_NS_PER_S);
    while (!has_ended(server) && thal_now_ns() < deadline_ns)
        pause_briefly();
    kill(server->pid, SIGKILL);
    kill(-server->pid, SIGKILL); /* A wrapper script's children. */
    while (waitpid(server->pid, NULL, 0) < 0 && errno == EINTR)
        ;
    close(server->log);
    *server = (thal_own_server){0};
}

/* The number after `key` in /proc/PID/status, or 0. */
static long process_figure(long pid, const char *key)
{
    char path[64];
    char text[4096];
    snprintf(path, sizeof path, "/proc/%ld/status", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[THAL_MAX(size, 0)] = '\0';
    const char *line = strstr(text, key);
    return line ? strtol(line + strlen(key), NULL, 10) : 0;
}

static bool descends_from(long pid, long ancestor)
{
    for (int i = 0; i < MAX_ANCESTORS && pid > 1 && pid != ancestor; i++)
        pid = process_figure(pid, "\nPPid:");
    return pid == ancestor;
}

/* The kernel's proportional figure would shrink whenever a stranger maps the same libraries. */
double thal_own_server_memory_bytes(const thal_own_server *server)
{
    DIR *processes = server->pid ? opendir("/proc") : NULL;
    if (!processes)
        return 0;
    double total_kib = (double)process_figure(server->pid, "\nVmRSS:");
    long mapped_kib = 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid == server->pid || !descends_from(pid, server->pid))
            continue;
        long files_kib = process_figure(pid, "\nRssFile:");
        total_kib += (double)(process_figure(pid, "\nVmRSS:") - files_kib);
        mapped_kib = THAL_MAX(mapped_kib, files_kib);
    }
    closedir(processes);
    return (total_kib + (double)mapped_kib) * 1024;
}
