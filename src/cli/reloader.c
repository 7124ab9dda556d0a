#include "cli/reloader.h"

#include "base/log.h"
#include "observe/log_file.h"
#include "os/thread.h"

static void reload(const thal_protection *protection)
{
    bool reloaded = thal_log_files_reopen();
    reloaded &= thal_protection_reload(protection);
    if (reloaded)
        thal_log(THAL_LOG_INFO, "Got SIGHUP; reloaded any API keys, certificates and log files");
    else
        thal_log(THAL_LOG_WARNING,
                 "Got SIGHUP; reloaded all but the files above. Fix those, and send it again");
}

/* False when it is time to stop. */
static bool wait_until_asked(thal_reloader *reloader)
{
    pthread_mutex_lock(&reloader->lock);
    while (!reloader->asked && !reloader->stopping)
        pthread_cond_wait(&reloader->changed, &reloader->lock);
    reloader->asked = false;
    bool stopping = reloader->stopping;
    pthread_mutex_unlock(&reloader->lock);
    return !stopping;
}

static void *run(void *context)
{
    thal_reloader *reloader = context;
    while (wait_until_asked(reloader))
        reload(reloader->protection);
    return NULL;
}

static void raise_flag(thal_reloader *reloader, bool *flag)
{
    pthread_mutex_lock(&reloader->lock);
    *flag = true;
    pthread_cond_signal(&reloader->changed);
    pthread_mutex_unlock(&reloader->lock);
}

void thal_reloader_init(thal_reloader *reloader)
{
    *reloader = (thal_reloader){.lock = PTHREAD_MUTEX_INITIALIZER};
    thal_cond_init(&reloader->changed);
}

void thal_reloader_ask(thal_reloader *reloader)
{
    raise_flag(reloader, &reloader->asked);
}

thal_status thal_reloader_start(thal_reloader *reloader, const thal_protection *protection)
{
    reloader->protection = protection;
    thal_status status = thal_thread_start("reloader", run, reloader, &reloader->thread);
    if (status)
        reloader->protection = NULL;
    return status;
}

void thal_reloader_stop(thal_reloader *reloader)
{
    raise_flag(reloader, &reloader->stopping);
    if (reloader->protection)
        pthread_join(reloader->thread, NULL);
}
