#include "repository/remote.h"

thal_status thal_remote_open(const char *url, thal_remote **out_remote)
{
    *out_remote = NULL;
    return thal_fail(THAL_UNSUPPORTED,
                     "'%s' is remote storage, which this server cannot read; copy the repository "
                     "to a local folder",
                     url);
}

void thal_remote_close(thal_remote *remote)
{
    (void)remote;
}

thal_status thal_remote_list(thal_remote *remote, thal_arena *arena, const char ***out_names,
                             size_t *out_count)
{
    (void)arena, (void)out_names, (void)out_count;
    return thal_remote_open("", &remote);
}

thal_status thal_remote_stamp(thal_remote *remote, const char *name, uint64_t *out_stamp)
{
    (void)out_stamp;
    return thal_remote_open(name, &remote);
}

thal_status thal_remote_fetch(thal_remote *remote, const char *name, const char *directory)
{
    (void)directory;
    return thal_remote_open(name, &remote);
}
