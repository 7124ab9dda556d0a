/* `thalassa backends`. Each library is opened by a process of its own, this program with --open,
 * so that they load side by side and one that crashes or hangs costs only its row. */
#include "base/checked.h"
#include "cli/commands.h"
#include "cli/flags/settings.h"
#include "model/discovery/inventory.h"
#include "os/os.h"
#include "os/pool.h"
#include "os/program.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define OPEN_LIMIT_S 60
#define RESULT_MARK "thalassa-found\t"

typedef struct options {
    bool help;
    const char *backend_directory;
    thal_flag_list settings;
    const char *python;
    const char *open;
} options;

/* clang-format off */
#define TYPE(...) (&(const thal_flag_type){.kind = __VA_ARGS__})
#define FLAG(flag, value, member, text) \
    {.name = (flag), .type = (value), .help = (text), .target = THAL_FLAG_TARGET(options, member)}
static const thal_flag flags[] = {
    {.help = "Flags"},
    FLAG("help", TYPE(THAL_FLAG_SWITCH), help, "Prints this text"),
    FLAG("backend-directory", TYPE(THAL_FLAG_TEXT, .placeholder = "PATH"), backend_directory,
         "As for `thalassa serve`"),
    FLAG("backend-config", TYPE(THAL_FLAG_LIST, .placeholder = "[BACKEND,]KEY=VALUE",
         .check = thal_setting_check), settings, "As for `thalassa serve`"),
    FLAG("python", TYPE(THAL_FLAG_TEXT, .placeholder = "PATH"), python, "As for `thalassa serve`"),
    FLAG("open", TYPE(THAL_FLAG_TEXT, .placeholder = "N"), open,
         "Opens only what the row N names, counting from 0, and in this process"),
};
/* clang-format on */
static const thal_flag_table flag_table = {flags, THAL_COUNT(flags)};

typedef struct opening {
    thal_task task;
    thal_inventory_row *row;
    thal_program program;
    bool succeeded;
} opening;

static void run_opening(thal_task *task)
{
    opening *job = THAL_CONTAINER(task, opening, task);
    job->succeeded = thal_program_run(&job->program);
}

static thal_status prepare_opening(thal_arena *arena, char *const *arguments, size_t count,
                                   size_t index, opening *job)
{
    const char **words = THAL_ARENA_NEW(arena, const char *, count + 4);
    const char *flag = thal_arena_printf(arena, "--open=%zu", index);
    char *binary = THAL_ARENA_NEW(arena, char, PATH_MAX);
    if (!words || !flag || !binary)
        return thal_fail_memory();
    if (thal_os_program_path(binary) != 0)
        return thal_fail_errno(errno, "cannot find this program's own file");
    words[0] = binary;
    words[1] = "backends";
    words[2] = flag;
    for (size_t i = 0; i < count; i++)
        words[3 + i] = arguments[i];
    job->task.run = run_opening;
    job->program =
        (thal_program){.arguments = words, .environment = environ, .silence_limit_s = OPEN_LIMIT_S};
    return THAL_OK;
}

static void read_opening(thal_arena *arena, opening *job)
{
    char *rest = job->succeeded ? strstr(job->program.output, RESULT_MARK) : NULL;
    if (rest) {
        rest += strlen(RESULT_MARK);
        job->row->version = strsep(&rest, "\t");
        job->row->place = strsep(&rest, "\n");
        return;
    }
    job->row->version = "broken";
    job->row->place =
        thal_arena_printf(arena, "opening it failed: %s", thal_program_last_line(&job->program));
}

static thal_status open_all(thal_inventory *inventory, char *const *arguments, size_t count)
{
    thal_arena *arena = &inventory->arena;
    opening *jobs = THAL_ARENA_NEW(arena, opening, inventory->count);
    if (!jobs)
        return thal_fail_memory();
    for (size_t i = 0; i < inventory->count; i++) {
        jobs[i].row = &inventory->rows[i];
        THAL_TRY(prepare_opening(arena, arguments, count, i, &jobs[i]));
    }
    thal_pool *pool;
    THAL_TRY(thal_pool_create("opener", 16, &pool));
    for (size_t i = 0; i < inventory->count; i++) {
        if (!jobs[i].row->version)
            thal_pool_submit(pool, &jobs[i].task);
    }
    thal_pool_destroy(pool);
    for (size_t i = 0; i < inventory->count; i++) {
        if (!jobs[i].row->version)
            read_opening(arena, &jobs[i]);
    }
    return THAL_OK;
}

static thal_status open_one(thal_inventory *inventory, const char *number)
{
    int64_t index;
    const thal_flag_type type = {.kind = THAL_FLAG_INTEGER, .max = (int64_t)inventory->count - 1};
    THAL_TRY(thal_status_prefix(thal_flag_read(&type, number, &index), "--open"));
    thal_inventory_row *row = &inventory->rows[index];
    if (!row->version)
        THAL_TRY(thal_inventory_open(inventory, row));
    printf(RESULT_MARK "%s\t%s\n", row->version, row->place);
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* Frameworks are not made to be unloaded. */
}

static void print_table(const thal_inventory *inventory)
{
    const thal_inventory_row heading = {
        .backend = "Backend", .title = "Runtime", .version = "Version", .place = "Where"};
    int widths[3] = {0};
    for (size_t i = 0; i <= inventory->count; i++) {
        const thal_inventory_row *row = i ? &inventory->rows[i - 1] : &heading;
        const char *cells[] = {row->backend, row->title, row->version};
        for (size_t j = 0; j < THAL_COUNT(cells); j++)
            widths[j] = THAL_MAX(widths[j], (int)strlen(cells[j]));
    }
    for (size_t i = 0; i <= inventory->count; i++) {
        const thal_inventory_row *row = i ? &inventory->rows[i - 1] : &heading;
        printf("%-*s  %-*s  %-*s  %s\n", widths[0], row->backend, widths[1], row->title, widths[2],
               row->version, row->place ? row->place : "");
    }
}

static const char usage[] =
    "Usage: thalassa backends [FLAG...]\n\nLists each backend, the runtime that it would "
    "use, its version and where it is.\n";

static thal_status list(thal_inventory *inventory, thal_runtime *runtime, char *const *arguments,
                        size_t count)
{
    options given = {0};
    thal_flag_parser parser = {.table = flag_table, .arena = &inventory->arena, .options = &given};
    THAL_TRY(thal_flags_parse(&parser, arguments, count));
    if (given.help) {
        thal_flags_print_help(usage, flag_table);
        return THAL_OK;
    }
    runtime->backend_directory = given.backend_directory;
    THAL_TRY(thal_settings_collect(&inventory->arena, given.settings, given.python,
                                   &runtime->settings, &runtime->setting_count));
    THAL_TRY(thal_inventory_take(inventory, runtime));
    if (given.open)
        return open_one(inventory, given.open);
    THAL_TRY(open_all(inventory, arguments, count));
    print_table(inventory);
    return THAL_OK;
}

int thal_command_backends(char *const *arguments, size_t count)
{
    thal_runtime runtime = {0};
    thal_inventory inventory = {0};
    thal_status status = list(&inventory, &runtime, arguments, count);
    int result = status ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status)
        fprintf(stderr, "thalassa: %s\n", thal_status_message(status));
    thal_status_free(status);
    thal_arena_deinit(&inventory.arena);
    return result;
}
