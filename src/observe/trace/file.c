/* Triton's trace files. It keeps traces in memory until a file is due; here they go to disk as they
 * come, so a server that traces for weeks does not grow, and one that is killed loses little.
 *
 * FILE is whole JSON after each batch, because the next one overwrites its closing bracket. Traces
 * under a log frequency or a count gather in FILE.partial, which is renamed to FILE.0, FILE.1... */
#include "observe/trace/json.h"

#include "base/checked.h"
#include "base/log.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    QUEUE_BYTES = 128 << 20,
    BATCH_BYTES = 1 << 20,
    RECORD_BYTES = 2048,
    DELAY_MS = 50,
    LONGEST_SUFFIX = 24,
};

typedef struct list_file {
    char path[PATH_MAX];
    FILE *stream; /* NULL until it has a trace. */
    int64_t trace_count;
} list_file;

typedef struct trace_file {
    thal_trace_exporter exporter;
    list_file main;
    list_file partial;
    bool partial_has_frequency;
    off_t settled_size; /* The main file's size after the last batch that was fully written. */
    int64_t settled_count;
    size_t next_index;
    bool failing;
} trace_file;

static void report(trace_file *self, const char *path)
{
    if (!self->failing)
        thal_log_status(THAL_LOG_ERROR,
                        thal_fail_errno(errno,
                                        "cannot write traces to '%s', so they are lost; check that "
                                        "its folder exists, is writable and has room",
                                        path));
    self->failing = true;
}

static bool begin_entry(trace_file *self, list_file *file)
{
    if (!file->stream)
        file->stream = fopen(file->path, file == &self->partial ? "w+e" : "we");
    if (!file->stream) {
        report(self, file->path);
        return false;
    }
    fputs(file->trace_count++ ? ",\n" : "[", file->stream);
    return true;
}

static bool finish(trace_file *self, list_file *file)
{
    if (!file->stream)
        return false;
    fputs("]\n", file->stream);
    bool whole = !ferror(file->stream);
    whole &= fclose(file->stream) == 0;
    if (!whole)
        report(self, file->path);
    file->stream = NULL;
    file->trace_count = 0;
    return whole;
}

static void publish_partial(trace_file *self)
{
    if (!finish(self, &self->partial))
        return;
    char path[PATH_MAX + LONGEST_SUFFIX];
    snprintf(path, sizeof path, "%s.%zu", self->main.path, self->next_index++);
    if (rename(self->partial.path, path) == 0)
        self->failing = false;
    else
        report(self, path);
}

/* Moves FILE.partial into the main file, for traces whose count never ran out. */
static void merge_partial(trace_file *self)
{
    FILE *from = self->partial.stream;
    if (fseek(from, strlen("["), SEEK_SET) != 0 || !begin_entry(self, &self->main)) {
        publish_partial(self);
        return;
    }
    char piece[BUFSIZ];
    while (!feof(from) && !ferror(from))
        fwrite(piece, 1, fread(piece, 1, sizeof piece, from), self->main.stream);
    if (finish(self, &self->partial))
        unlink(self->partial.path);
}

/* Cuts off what a failed write left behind, so that the file is valid JSON again and can grow once
 * there is room. */
static void drop_unsettled(trace_file *self)
{
    list_file *file = &self->main;
    fclose(file->stream);
    file->stream = truncate(file->path, self->settled_size) == 0 && self->settled_count
                       ? fopen(file->path, "r+e")
                       : NULL;
    if (!file->stream)
        self->settled_size = self->settled_count = 0;
    file->trace_count = self->settled_count;
    if (file->stream && fseeko(file->stream, 0, SEEK_END) == 0) {
        fputs("]", file->stream);
        fseeko(file->stream, self->settled_size, SEEK_SET);
    }
}

static void settle_main(trace_file *self)
{
    FILE *stream = self->main.stream;
    if (!stream)
        return;
    /* A pipe cannot seek, so it gets its closing bracket only at the end. */
    off_t end = ftello(stream);
    if (end >= 0)
        fputs("]", stream);
    if (fflush(stream) != 0 || ferror(stream) || (end >= 0 && fseeko(stream, end, SEEK_SET) != 0)) {
        report(self, self->main.path);
        if (end >= 0)
            drop_unsettled(self);
    } else if (self->settled_count != self->main.trace_count) {
        self->settled_size = end;
        self->settled_count = self->main.trace_count;
        self->failing = false;
    }
}

static void write_trace(trace_file *self, const thal_trace *trace)
{
    int64_t frequency = trace->values.of[THAL_TRACE_FREQUENCY];
    /* As in Triton, a trace count gets a numbered file only if the rate is 1. */
    bool numbered = frequency || (trace->values.of[THAL_TRACE_COUNT] >= 0 &&
                                  trace->values.of[THAL_TRACE_RATE] == 1);
    list_file *file = numbered ? &self->partial : &self->main;
    if (!begin_entry(self, file))
        return;
    thal_trace_write_json(trace, file->stream);
    if (!numbered)
        return;
    self->partial_has_frequency = frequency;
    if (trace->ends_file || (frequency && file->trace_count >= frequency))
        publish_partial(self);
}

static void consume(void *context, thal_link *items)
{
    THAL_LIST_EACH (link, items) {
        thal_trace *trace = THAL_CONTAINER(link, thal_trace, item.link);
        write_trace(context, trace);
        thal_trace_destroy(trace);
    }
    settle_main(context);
}

static size_t weigh(const thal_trace *trace)
{
    return trace->record_count * RECORD_BYTES + trace->tensor_bytes;
}

static void close_files(void *context)
{
    trace_file *self = context;
    if (self->partial.stream && !self->partial_has_frequency)
        merge_partial(self);
    publish_partial(self);
    finish(self, &self->main);
}

static void destroy(thal_trace_exporter *exporter)
{
    free(THAL_CONTAINER(exporter, trace_file, exporter));
}

thal_status thal_trace_file_create(const thal_trace_config *config,
                                   thal_trace_exporter **out_exporter)
{
    *out_exporter = NULL;
    if (strlen(config->file) >= PATH_MAX - LONGEST_SUFFIX)
        return thal_fail(THAL_INVALID_ARG, "the trace file's path is too long; give a shorter one");
    trace_file *self = calloc(1, sizeof *self);
    if (!self)
        return thal_fail_memory();
    self->exporter = (thal_trace_exporter){.weigh = weigh, .destroy = destroy};
    snprintf(self->main.path, PATH_MAX, "%s", config->file);
    snprintf(self->partial.path, PATH_MAX, "%s.partial", config->file);
    thal_spool_options options = {
        .thread_name = "traces",
        .drop_notice = "traces, which came faster than their file took them; raise the trace rate",
        .capacity = QUEUE_BYTES,
        .batch_weight = BATCH_BYTES,
        .delay_ms = DELAY_MS,
        .consume = consume,
        .finish = close_files,
        .context = self,
    };
    thal_status status = thal_spool_create(&options, &self->exporter.spool);
    if (status)
        free(self);
    else
        *out_exporter = &self->exporter;
    return status;
}
