/* Each call is one session with the store. It reads the credentials anew, so renewed ones are used
 * without a restart, and leaves its connection and the bucket's region for the next. */
#include "repository/storage/remote.h"

#include "base/checked.h"
#include "os/system.h"
#include "repository/storage/s3/s3.h"

#include <pthread.h>
#include <stdlib.h>

struct thal_remote {
    thal_arena arena;
    thal_s3_address address;
    const thal_curl *curl;
    unsigned max_attempts;
    unsigned timeout_s;
    atomic_bool has_existed;
    atomic_bool is_stopped;

    pthread_mutex_t lock; /* Guards what follows. */
    thal_s3_region region;
    CURL *idle_handle;
};

static thal_status check_scheme(const char *url)
{
    if (strncmp(url, "s3://", 5) == 0)
        return THAL_OK;
    if (strncmp(url, "gs://", 5) == 0)
        return thal_fail(THAL_UNSUPPORTED,
                         "'%s' is in Google Cloud Storage, which is not supported; copy it to a "
                         "local folder with `gcloud storage cp -r`, or mount it with gcsfuse",
                         url);
    if (strncmp(url, "as://", 5) == 0)
        return thal_fail(THAL_UNSUPPORTED,
                         "'%s' is in Azure Storage, which is not supported; copy it to a local "
                         "folder with `azcopy copy --recursive`, or mount it with blobfuse2",
                         url);
    return thal_fail(THAL_UNSUPPORTED,
                     "a repository cannot be at %.*s://; name a local folder or s3://bucket/path",
                     (int)strcspn(url, ":"), url);
}

static thal_status read_number(const char *name, unsigned usual, unsigned most, unsigned *out_value)
{
    const char *text = thal_system_variable(name);
    uint64_t value = usual;
    if (text && (!thal_parse_u64(text, strlen(text), &value) || value < 1 || value > most))
        return thal_fail(THAL_INVALID_ARG, "%s is '%s'; give a number from 1 to %u", name, text,
                         most);
    *out_value = (unsigned)value;
    return THAL_OK;
}

static thal_status configure(thal_remote *remote, const char *url)
{
    const char *endpoint = thal_system_variable("AWS_ENDPOINT_URL_S3");
    if (!endpoint)
        endpoint = thal_system_variable("AWS_ENDPOINT_URL");
    THAL_TRY(thal_s3_parse_address(&remote->arena, url, endpoint, &remote->address));
    THAL_TRY(read_number("AWS_MAX_ATTEMPTS", 5, 100, &remote->max_attempts));
    THAL_TRY(read_number("THALASSA_S3_TIMEOUT_SECS", 10, 3600, &remote->timeout_s));
    thal_s3_credentials credentials;
    THAL_TRY(thal_s3_find_credentials(&remote->arena, url, &credentials));
    const char *region = credentials.region ? credentials.region : "us-east-1";
    if (!thal_s3_set_region(&remote->region, region))
        return thal_fail(THAL_INVALID_ARG, "'%s' is not an S3 region; give one such as eu-west-1",
                         region);
    return thal_curl_load(&remote->curl);
}

thal_status thal_remote_open(const char *url, thal_remote **out_remote)
{
    *out_remote = NULL;
    THAL_TRY(check_scheme(url));
    thal_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return thal_fail_memory();
    pthread_mutex_init(&remote->lock, NULL);
    thal_status status = configure(remote, url);
    if (status)
        thal_remote_close(remote);
    else
        *out_remote = remote;
    return status;
}

void thal_remote_stop(thal_remote *remote)
{
    if (remote)
        atomic_store(&remote->is_stopped, true);
}

void thal_remote_close(thal_remote *remote)
{
    if (!remote)
        return;
    if (remote->idle_handle)
        remote->curl->easy_cleanup(remote->idle_handle);
    pthread_mutex_destroy(&remote->lock);
    thal_arena_deinit(&remote->arena);
    free(remote);
}

/* The session needs `end_session` even if this fails. */
static thal_status begin_session(thal_remote *remote, thal_s3_session *session)
{
    *session = (thal_s3_session){.address = &remote->address,
                                 .is_stopped = &remote->is_stopped,
                                 .curl = remote->curl,
                                 .max_attempts = remote->max_attempts,
                                 .timeout_s = remote->timeout_s};
    THAL_TRY(thal_s3_find_credentials(&session->arena, remote->address.url, &session->credentials));
    if (session->credentials.key_id)
        THAL_TRY(thal_openssl_open(&session->openssl));
    pthread_mutex_lock(&remote->lock);
    session->region = remote->region;
    session->handle = remote->idle_handle;
    remote->idle_handle = NULL;
    pthread_mutex_unlock(&remote->lock);
    if (!session->handle)
        session->handle = thal_curl_create_handle(remote->curl);
    return session->handle ? THAL_OK : thal_fail_memory();
}

/* Passes `status` on, with the place that it is about. */
static thal_status end_session(thal_remote *remote, thal_s3_session *session, const char *name,
                               thal_status status)
{
    CURL *unused = session->handle;
    if (!status) {
        pthread_mutex_lock(&remote->lock);
        unused = remote->idle_handle;
        remote->idle_handle = session->handle;
        remote->region = session->region;
        pthread_mutex_unlock(&remote->lock);
    }
    if (unused)
        remote->curl->easy_cleanup(unused);
    thal_arena_deinit(&session->arena);
    return thal_status_prefix(status, "cannot read 's3://%s/%s%s'", remote->address.bucket,
                              remote->address.prefix, name);
}

static thal_status find_models(thal_remote *remote, thal_s3_session *session, thal_arena *arena,
                               const char ***out_names, size_t *out_count)
{
    const char *prefix = remote->address.prefix;
    thal_s3_listing listing;
    THAL_TRY(thal_s3_list(session, prefix, true, &listing));
    /* A folder vanishes with its last object, but one that was never there is a mistake. */
    if (!listing.count && prefix[0] && !atomic_load(&remote->has_existed))
        return thal_fail(THAL_NOT_FOUND, "the bucket has no such folder; check the path, or "
                                         "upload a model to it");
    atomic_store(&remote->has_existed, true);
    const char **names = THAL_ARENA_NEW(arena, const char *, listing.count + 1);
    if (!names)
        return thal_fail_memory();
    size_t count = 0;
    for (size_t i = 0; i < listing.count; i++) {
        const char *folder = listing.objects[i].key + strlen(prefix);
        size_t length = strcspn(folder, "/");
        if (strcmp(folder + length, "/") != 0 || !thal_s3_is_plain_path(folder))
            continue;
        if (!(names[count++] = thal_arena_copy(arena, folder, length)))
            return thal_fail_memory();
    }
    *out_names = names;
    *out_count = count;
    return THAL_OK;
}

thal_status thal_remote_list(thal_remote *remote, thal_arena *arena, const char ***out_names,
                             size_t *out_count)
{
    *out_names = NULL;
    *out_count = 0;
    thal_s3_session session;
    thal_status status = begin_session(remote, &session);
    if (!status)
        status = find_models(remote, &session, arena, out_names, out_count);
    return end_session(remote, &session, "", status);
}

static thal_status begin_model_session(thal_remote *remote, const char *name,
                                       thal_s3_session *session, const char **out_prefix)
{
    THAL_TRY(begin_session(remote, session));
    *out_prefix = thal_arena_printf(&session->arena, "%s%s/", remote->address.prefix, name);
    return *out_prefix ? THAL_OK : thal_fail_memory();
}

thal_status thal_remote_stamp(thal_remote *remote, const char *name, uint64_t *out_stamp)
{
    thal_s3_session session;
    thal_s3_listing listing;
    const char *prefix = NULL;
    thal_status status = begin_model_session(remote, name, &session, &prefix);
    if (!status)
        status = thal_s3_list(&session, prefix, false, &listing);
    if (!status)
        *out_stamp = thal_s3_stamp(&listing);
    return end_session(remote, &session, name, status);
}

thal_status thal_remote_fetch(thal_remote *remote, const char *name, const char *directory)
{
    thal_s3_session session;
    const char *prefix = NULL;
    thal_status status = begin_model_session(remote, name, &session, &prefix);
    if (!status)
        status = thal_s3_download(&session, prefix, directory);
    return end_session(remote, &session, name, status);
}
