/* The system's tar does the unpacking, so there is no library to ship. Given an empty folder, it
 * refuses names with "..", makes absolute ones relative, and writes through no link that leads out.
 *
 * conda-unpack writes the folder's own path into its files, so an environment cannot be prepared
 * in one place and renamed to another. Instead it counts only once its entry holds `ready`. */
#include "archive.h"

#include "archive_cache.h"
#include "base/io.h"
#include "model/discovery/python_search.h"
#include "os/os.h"
#include "os/program.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct unpacking {
    const thal_host *host;
    const char *archive;
    const char *entry;
    const char *prefix;
    /* An empty, locked file. Programs get it as their input, so that one which outlives a killed
     * server keeps the next server waiting. */
    int lock;
} unpacking;

static thal_status fail_to_write(const unpacking *job)
{
    char reason[128];
    return job->host->fail(THAL_UNAVAILABLE,
                           "cannot unpack '%s' into '%s': %s; set XDG_CACHE_HOME to another folder",
                           job->archive, job->entry, thal_errno_text(errno, reason, sizeof reason));
}

/* Passes on PATH alone: TAR_OPTIONS could lift tar's guards, and PYTHONHOME mislead Python. */
static bool run(const unpacking *job, thal_program *command)
{
    char *variables[2] = {NULL};
    for (char **entry = environ; *entry && !variables[0]; entry++) {
        if (strncmp(*entry, "PATH=", 5) == 0)
            variables[0] = *entry;
    }
    command->environment = variables;
    command->input = job->lock;
    bool succeeded = thal_program_run(command);
    command->environment = NULL;
    return succeeded;
}

static thal_status extract(const unpacking *job)
{
    thal_program tar = {
        .arguments = (const char *const[]){"tar", "-x", "-f", job->archive, "-C", job->prefix,
                                           "--no-same-owner", "--no-same-permissions", NULL},
    };
    if (run(job, &tar))
        return THAL_OK;
    for (char *newline = tar.output; (newline = strchr(newline, '\n'));)
        *newline = ' ';
    return job->host->fail(THAL_INVALID_ARG,
                           "cannot unpack '%s' (%.400s); it must be a whole archive as conda-pack "
                           "makes them, and needs tar, gzip and room in '%s'",
                           job->archive, tar.output + strspn(tar.output, " "), job->entry);
}

static thal_status relocate(const unpacking *job)
{
    char python[PATH_MAX + 32];
    char script[PATH_MAX + 32];
    const char *name =
        thal_python_folder_has(job->prefix, "bin/python3") ? "bin/python3" : "bin/python";
    if (!thal_python_folder_has(job->prefix, name))
        return job->host->fail(THAL_INVALID_ARG,
                               "'%s' holds no working bin/python3 at its top; make it with "
                               "conda-pack, from an environment that has Python",
                               job->archive);
    if (!thal_python_folder_has(job->prefix, "bin/conda-unpack"))
        return THAL_OK;
    snprintf(python, sizeof python, "%s/%s", job->prefix, name);
    snprintf(script, sizeof script, "%s/bin/conda-unpack", job->prefix);
    thal_program command = {.arguments = (const char *const[]){python, "-s", script, NULL}};
    if (run(job, &command))
        return THAL_OK;
    return job->host->fail(THAL_INVALID_ARG,
                           "conda-unpack failed for '%s' (%.400s); pack it again, on a machine "
                           "like this one",
                           job->archive, thal_program_last_line(&command));
}

/* The files reach the disk first, so that a power cut cannot leave the mark without them. */
static thal_status mark_ready(const unpacking *job)
{
    thal_os_sync_files(job->lock);
    int mark = python_cache_lock(job->entry, "ready", LOCK_SH);
    if (mark < 0)
        return fail_to_write(job);
    close(mark);
    return THAL_OK;
}

static thal_status unpack(const unpacking *job)
{
    job->host->log(THAL_LOG_INFO, "unpacking '%s' into '%s'", job->archive, job->prefix);
    python_cache_remove(job->prefix);
    thal_status status = mkdir(job->prefix, S_IRWXU) == 0 ? extract(job) : fail_to_write(job);
    if (!status)
        status = relocate(job);
    if (!status)
        status = mark_ready(job);
    if (status)
        python_cache_remove(job->prefix);
    return status;
}

static thal_status unpack_once(unpacking *job)
{
    job->lock = python_cache_lock(job->entry, "unpacking", LOCK_EX);
    if (job->lock < 0)
        return fail_to_write(job);
    bool ready =
        thal_python_folder_has(job->entry, "ready") && thal_python_folder_has(job->prefix, "bin");
    thal_status status = THAL_OK;
    if (!ready) {
        char mark[PATH_MAX + 32];
        snprintf(mark, sizeof mark, "%s/ready", job->entry);
        unlink(mark);
        status = unpack(job);
    }
    close(job->lock);
    return status;
}

thal_status python_archive_open(const thal_host *host, const char *path, char out_prefix[PATH_MAX],
                                int *out_lease)
{
    char entry[PATH_MAX];
    thal_status status = python_cache_claim(host, path, entry, out_lease);
    if (status)
        return status;
    /* It fits, since the entry already holds longer names. */
    stpcpy(stpcpy(out_prefix, entry), "/env");
    status = unpack_once(
        &(unpacking){.host = host, .archive = path, .entry = entry, .prefix = out_prefix});
    if (status) {
        close(*out_lease);
        *out_lease = 0;
    }
    return status;
}
