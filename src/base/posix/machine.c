/* POSIX knows no containers, and says nothing of what other processes use. */
#include "base/os.h"

thal_os_limits thal_os_own_limits(void)
{
    return (thal_os_limits){0};
}

void thal_os_give_way_on_one_core(void)
{
}

bool thal_os_cpu_ticks(uint64_t *out_busy, uint64_t *out_total)
{
    *out_busy = *out_total = 0;
    return false;
}

bool thal_os_memory_use(uint64_t *out_used_bytes, uint64_t *out_total_bytes)
{
    *out_used_bytes = *out_total_bytes = 0;
    return false;
}
