#include "model/discovery/python_search.h"

#include "os/installed.h"
#include "os/os.h"
#include "os/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROBE_LIMIT_S 60
#define PROBE_MARK "thalassa-probe "

/* Finds NumPy without importing it. It also runs on Python 2, to report that as too old. */
static const char probe_script[] =
    "import os, sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "site = ''\n"
    "for finder in sys.meta_path if sys.version_info >= (3, 4) else ():\n"
    "    spec = hasattr(finder, 'find_spec') and finder.find_spec('numpy', None)\n"
    "    if spec and spec.has_location:\n"
    "        site = os.path.dirname(os.path.dirname(spec.origin))\n"
    "        break\n"
    "print('" PROBE_MARK "%d.%d %s' % (sys.version_info[0], sys.version_info[1], site))\n";

static bool join(char out_path[PATH_MAX], const char *folder, const char *name)
{
    return snprintf(out_path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

bool thal_python_folder_has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return join(path, folder, name) && access(path, F_OK) == 0;
}

static bool is_program(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

bool thal_python_cut_to_prefix(char *path)
{
    for (int i = 0; i < 2; i++) {
        char *slash = strrchr(path, '/');
        if (!slash)
            return false;
        *slash = '\0';
    }
    return true;
}

static bool find_on_path(const char *name, char out_path[PATH_MAX])
{
    const char *rest = getenv("PATH");
    for (rest = rest ? rest : "/usr/local/bin:/usr/bin:/bin"; *rest; rest += *rest == ':') {
        int length = (int)strcspn(rest, ":");
        if (length && snprintf(out_path, PATH_MAX, "%.*s/%s", length, rest, name) < PATH_MAX &&
            is_program(out_path))
            return true;
        rest += length;
    }
    return false;
}

static bool find_in_folder(const char *folder, char out_path[PATH_MAX])
{
    return (join(out_path, folder, "bin/python3") && is_program(out_path)) ||
           (join(out_path, folder, "bin/python") && is_program(out_path));
}

bool thal_python_locate(const char *name, char out_path[PATH_MAX])
{
    char found[PATH_MAX];
    char here[PATH_MAX];
    if (strchr(name, '/') || !find_on_path(name, found)) {
        if (is_program(name))
            snprintf(found, sizeof found, "%s", name);
        else if (!find_in_folder(name, found))
            return false;
    }
    if (found[0] != '/')
        return getcwd(here, sizeof here) && join(out_path, here, found);
    memcpy(out_path, found, strlen(found) + 1);
    return true;
}

static const char *explain_missing(const char *name)
{
    struct stat info;
    if (stat(name, &info) == 0)
        return S_ISDIR(info.st_mode) ? "holds no working bin/python3" : "is not executable";
    return lstat(name, &info) == 0 ? "is a broken link" : "was not found";
}

/* Reads "3.12", and returns what follows it. */
static const char *read_version(const char *text, thal_python_candidate *candidate)
{
    char *end;
    candidate->major = (int)strtol(text, &end, 10);
    if (*end != '.')
        return NULL;
    candidate->minor = (int)strtol(end + 1, &end, 10);
    return end;
}

static bool is_environment(const char *prefix)
{
    return thal_python_folder_has(prefix, "pyvenv.cfg") ||
           thal_python_folder_has(prefix, "conda-meta");
}

/* True only for a venv or conda environment that plainly holds NumPy. This saves starting a
 * Python. A system's own layout differs between distributions, so it is always asked. */
static bool read_files(thal_python_candidate *candidate)
{
    char prefix[PATH_MAX];
    char target[PATH_MAX];
    memcpy(prefix, candidate->path, sizeof prefix);
    if (!thal_python_cut_to_prefix(prefix) || !realpath(candidate->path, target) ||
        !is_environment(prefix))
        return false;
    const char *name = strrchr(target, '/') + 1;
    return strncmp(name, "python", 6) == 0 && read_version(name + 6, candidate) &&
           snprintf(candidate->site_packages, PATH_MAX, "%s/lib/%s/site-packages", prefix, name) <
               PATH_MAX &&
           thal_python_folder_has(candidate->site_packages, "numpy/__init__.py");
}

static bool ask(thal_python_candidate *candidate, char *const *environment)
{
    thal_program command = {
        .arguments = (const char *const[]){candidate->path, "-c", probe_script, NULL},
        .environment = environment,
        .silence_limit_s = PROBE_LIMIT_S,
    };
    if (!thal_program_run(&command)) {
        snprintf(candidate->problem, sizeof candidate->problem, "does not run (%.200s)",
                 thal_program_last_line(&command));
        return false;
    }
    const char *mark = strstr(command.output, PROBE_MARK);
    const char *site = mark ? read_version(mark + strlen(PROBE_MARK), candidate) : NULL;
    if (!site || *site != ' ') {
        snprintf(candidate->problem, sizeof candidate->problem, "is not a Python");
        return false;
    }
    snprintf(candidate->site_packages, PATH_MAX, "%.*s", (int)strcspn(site + 1, "\n"), site + 1);
    return true;
}

void thal_python_examine(const char *name, const char *origin, char *const *environment,
                         thal_python_candidate *out_candidate)
{
    thal_python_candidate *it = out_candidate;
    *it = (thal_python_candidate){.origin = origin, .verdict = THAL_PYTHON_FITS};
    if (!thal_python_locate(name, it->path)) {
        it->verdict = THAL_PYTHON_MISSING;
        snprintf(it->path, sizeof it->path, "%s", name);
        snprintf(it->problem, sizeof it->problem, "%s", explain_missing(name));
    } else if (!read_files(it) && !ask(it, environment)) {
        it->verdict = THAL_PYTHON_BROKEN;
    } else if (it->major < 3 || (it->major == 3 && it->minor < THAL_PYTHON_OLDEST_MINOR)) {
        it->verdict = THAL_PYTHON_TOO_OLD;
        snprintf(it->problem, sizeof it->problem, "is Python %d.%d, which is too old", it->major,
                 it->minor);
    } else if (!it->site_packages[0]) {
        it->verdict = THAL_PYTHON_NO_NUMPY;
        snprintf(it->problem, sizeof it->problem, "has no NumPy");
    }
}

static const char *python_in(const char *prefix, char out_path[PATH_MAX])
{
    return join(out_path, prefix, "bin/python3") && is_program(out_path) ? out_path : NULL;
}

static const char *build_python(const char *prefix, char out_path[PATH_MAX])
{
    char deps[PATH_MAX];
    return join(out_path, prefix, THAL_DEPS_LINK) && realpath(out_path, deps)
               ? python_in(deps, out_path)
               : NULL;
}

static bool was_tried(const thal_python_search *search, const char *name)
{
    char path[PATH_MAX];
    if (!thal_python_locate(name, path))
        return false;
    for (size_t i = 0; i < search->count; i++) {
        if (strcmp(search->tried[i].path, path) == 0)
            return true;
    }
    return false;
}

void thal_python_list_defaults(thal_python_defaults *out_defaults)
{
    char prefix[PATH_MAX];
    bool known = thal_os_program_path(prefix) == 0 && thal_python_cut_to_prefix(prefix);
    const char *installed = known ? python_in(prefix, out_defaults->installed) : NULL;
    /* Like any command that pip installs, the server belongs to its environment, active or not. */
    bool belongs = installed && is_environment(prefix);
    const thal_python_name order[] = {
        {belongs ? installed : NULL, "installed with the server"},
        {getenv("VIRTUAL_ENV"), "from VIRTUAL_ENV"},
        {getenv("CONDA_PREFIX"), "from CONDA_PREFIX"},
        {belongs ? NULL : installed, "installed with the server"},
        {known ? build_python(prefix, out_defaults->built) : NULL, "from the server's build"},
        {"python3", "from PATH"},
    };
    out_defaults->count = 0;
    for (size_t i = 0; i < sizeof order / sizeof *order; i++) {
        if (order[i].name && order[i].name[0])
            out_defaults->names[out_defaults->count++] = order[i];
    }
}

const thal_python_candidate *thal_python_search_default(thal_python_search *out_search)
{
    thal_python_defaults defaults;
    thal_python_list_defaults(&defaults);
    out_search->count = 0;
    for (size_t i = 0; i < defaults.count; i++) {
        thal_python_name it = defaults.names[i];
        if (was_tried(out_search, it.name))
            continue;
        thal_python_candidate *candidate = &out_search->tried[out_search->count++];
        thal_python_examine(it.name, it.origin, environ, candidate);
        if (candidate->verdict == THAL_PYTHON_FITS)
            return candidate;
    }
    return NULL;
}
