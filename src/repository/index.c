/* The repository index: a row for each version that serves, failed or was unloaded. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

#define NO_NUMBER ((int64_t)-1)

static void add_row(thal_pb index, const char *name, int64_t number, const char *state,
                    const char *reason)
{
    thal_pb row = thal_pb_add_child(index, "models");
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    thal_pb_set_string(row, "name", name);
    thal_pb_set_string(row, "version", number == NO_NUMBER ? "" : text);
    thal_pb_set_string(row, "state", state);
    thal_pb_set_string(row, "reason", reason);
}

/* Lowers *next to the least of `numbers` that is above `after`. Returns whether `after` is one. */
static bool step_past(const int64_t *numbers, size_t count, int64_t after, int64_t *next)
{
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        found |= numbers[i] == after;
        if (numbers[i] > after && (*next == NO_NUMBER || numbers[i] < *next))
            *next = numbers[i];
    }
    return found;
}

static bool is_retiring(const thal_entry *entry, int64_t number)
{
    THAL_LIST_EACH (link, &entry->retiring) {
        if (THAL_CONTAINER(link, thal_version, retiring_link)->number == number)
            return true;
    }
    return false;
}

static void add_rows(thal_pb index, const thal_entry *entry, bool only_ready)
{
    const char *failure = entry->failed.error ? thal_status_message(entry->failed.error) : "";
    const char *name = entry->name;
    bool is_told = entry->serving.count || (entry->failed.count && !entry->loading);
    if (!only_ready && !is_told && (entry->loading || entry->failed.error))
        add_row(index, name, NO_NUMBER, entry->loading ? "LOADING" : "UNAVAILABLE",
                entry->loading ? "" : failure);
    else if (!only_ready && !is_told && !entry->unloaded_count)
        add_row(index, name, NO_NUMBER, "", "");

    int64_t number = NO_NUMBER;
    do {
        int64_t next = NO_NUMBER;
        bool serves = step_past(entry->serving.numbers, entry->serving.count, number, &next);
        bool failed = step_past(entry->failed.numbers, entry->failed.count, number, &next);
        bool unloaded = step_past(entry->unloaded, entry->unloaded_count, number, &next);
        if (serves)
            add_row(index, name, number, "READY", failure); /* The reason that an update failed. */
        else if (!only_ready && failed && is_told)
            add_row(index, name, number, "UNAVAILABLE", failure);
        else if (!only_ready && unloaded && is_retiring(entry, number))
            add_row(index, name, number, "UNLOADING", "");
        else if (!only_ready && unloaded)
            add_row(index, name, number, "UNAVAILABLE", "unloaded");
        number = next;
    } while (number != NO_NUMBER);
}

void thal_repository_index(thal_repository *repository, bool only_ready, thal_pb out_index)
{
    const thal_repository_options *options = &repository->options;
    thal_scope scope = {0};
    bool scanned = !only_ready && (options->mode == THAL_CONTROL_EXPLICIT || options->on_demand);
    if (scanned) {
        thal_status status = thal_scope_init(&scope, repository, true);
        scanned = !status;
        thal_log_status(THAL_LOG_WARNING, status);
    }
    for (size_t i = 0; i < scope.location_count; i++)
        thal_catalog_add(repository, scope.locations[i].name);

    pthread_rwlock_rdlock(&repository->lock);
    for (size_t i = 0; i < repository->count; i++) {
        const thal_entry *entry = repository->entries[i];
        bool is_gone = !entry->wanted && thal_list_is_empty(&entry->retiring) &&
                       !thal_scope_find(&scope, entry->name);
        if (!is_gone || (entry->unloaded_count && !scanned))
            add_rows(out_index, entry, only_ready);
    }
    pthread_rwlock_unlock(&repository->lock);
    if (scanned)
        thal_scope_deinit(&scope);
}
