#include "model/discovery/python_packages.h"

#include "base/text.h"
#include "model/discovery/python_search.h"
#include "os/file.h"
#include "os/program.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROBE_LIMIT_S 60
#define PROBE_MARK "thalassa-path "

bool thal_glob_first(const char *folder, const char *pattern, char out_path[PATH_MAX])
{
    thal_text whole = {0};
    for (; *folder; folder++)
        thal_text_printf(&whole, "%s%c", strchr("*?[]{}\\", *folder) ? "\\" : "", *folder);
    thal_text_printf(&whole, "/%s", pattern);
    glob_t matches = {0};
    bool found = glob(thal_text_string(&whole), GLOB_BRACE, NULL, &matches) == 0 &&
                 snprintf(out_path, PATH_MAX, "%s", matches.gl_pathv[0]) < PATH_MAX;
    globfree(&matches);
    thal_text_deinit(&whole);
    return found;
}

bool thal_python_find_file(const thal_python_packages *packages, const char *pattern,
                           char out_path[PATH_MAX])
{
    for (const char *rest = packages->folders; *rest; rest += *rest == ':') {
        char folder[PATH_MAX];
        int length = (int)strcspn(rest, ":");
        if (length && snprintf(folder, sizeof folder, "%.*s", length, rest) < PATH_MAX &&
            thal_glob_first(folder, pattern, out_path))
            return true;
        rest += length;
    }
    return false;
}

static void add_folders(thal_python_packages *packages, const char *folders)
{
    size_t used = strlen(packages->folders);
    size_t room = sizeof packages->folders - used;
    if ((size_t)snprintf(packages->folders + used, room, "%s:", folders) >= room)
        packages->folders[used] = '\0';
}

static bool add_match(thal_python_packages *packages, const char *folder, const char *pattern)
{
    char path[PATH_MAX];
    bool found = thal_glob_first(folder, pattern, path);
    if (found)
        add_folders(packages, path);
    return found;
}

static bool is_sealed_venv(const char *prefix)
{
    thal_arena arena = {0};
    char *text = NULL;
    size_t size;
    const char *path = thal_path_join(&arena, prefix, "pyvenv.cfg");
    if (path)
        thal_status_free(thal_file_read(&arena, path, 1 << 16, &text, &size));
    bool sealed = text && !strcasestr(text, "include-system-site-packages = true");
    thal_arena_deinit(&arena);
    return sealed;
}

/* The layouts of conda, of a build from source, and of the Debian and Fedora families. */
static bool read_installation(thal_python_packages *packages)
{
    static const char *const layouts[][2] = {
        {"local/lib", "dist-packages"}, {"local/lib64", "site-packages"},
        {"local/lib", "site-packages"}, {"lib64", "site-packages"},
        {"lib", "site-packages"},
    };
    char target[PATH_MAX];
    char pattern[PATH_MAX];
    if (!realpath(packages->interpreter, target))
        return false;
    const char *name = thal_path_basename(target);
    if (strncmp(name, "python3.", strlen("python3.")) != 0)
        return false;
    memcpy(packages->prefix, target, sizeof target);
    thal_python_cut_to_prefix(packages->prefix);

    const char *base = getenv("PYTHONUSERBASE");
    const char *home = base ? base : getenv("HOME");
    snprintf(pattern, sizeof pattern, "%slib/%s/site-packages", base ? "" : ".local/", name);
    if (home && !getenv("PYTHONNOUSERSITE"))
        add_match(packages, home, pattern);
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        snprintf(pattern, sizeof pattern, "%s/%s/%s", layouts[i][0], name, layouts[i][1]);
        add_match(packages, packages->prefix, pattern);
    }
    add_match(packages, packages->prefix, "lib/python3/dist-packages");
    return true;
}

static bool read_files(thal_python_packages *packages)
{
    const char *first = getenv("PYTHONPATH");
    if (first)
        add_folders(packages, first);
    if (!thal_python_folder_has(packages->prefix, "pyvenv.cfg"))
        return read_installation(packages);
    return is_sealed_venv(packages->prefix) &&
           add_match(packages, packages->prefix, "lib/python3*/site-packages");
}

static void ask(thal_python_packages *packages)
{
    const char *script = "import sys; print('" PROBE_MARK "' + ':'.join(sys.path))";
    thal_program program = {
        .arguments = (const char *const[]){packages->interpreter, "-c", script, NULL},
        .environment = environ,
        .silence_limit_s = PROBE_LIMIT_S,
    };
    packages->folders[0] = '\0';
    char *mark = thal_program_run(&program) ? strstr(program.output, PROBE_MARK) : NULL;
    if (mark) {
        mark[strcspn(mark, "\n")] = '\0';
        add_folders(packages, mark + strlen(PROBE_MARK));
    }
}

static bool examine(const char *name, thal_python_packages *packages)
{
    packages->interpreter[0] = packages->prefix[0] = packages->folders[0] = '\0';
    if (!thal_python_locate(name, packages->prefix)) {
        packages->prefix[0] = '\0';
        return false;
    }
    memcpy(packages->interpreter, packages->prefix, sizeof packages->interpreter);
    thal_python_cut_to_prefix(packages->prefix);
    if (!read_files(packages))
        ask(packages);
    return true;
}

void thal_python_find_packages(const char *name, thal_python_packages *out_packages)
{
    if (name) {
        examine(name, out_packages);
        return;
    }
    /* Prefer the first Python with NumPy, which every runtime's wheel brings; else the first. */
    thal_python_defaults defaults;
    thal_python_list_defaults(&defaults);
    const char *first = NULL;
    for (size_t i = 0; i < defaults.count; i++) {
        char numpy[PATH_MAX];
        if (!examine(defaults.names[i].name, out_packages))
            continue;
        if (thal_python_find_file(out_packages, "numpy/__init__.py", numpy))
            return;
        first = first ? first : defaults.names[i].name;
    }
    if (first && first != defaults.names[defaults.count - 1].name)
        examine(first, out_packages);
}
