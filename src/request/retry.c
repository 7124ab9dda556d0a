#include "request/retry.h"

#include <string.h>

#define RETRY_ALLOWED (1U << 31) /* A flag in `stateful_runs`. */

static void uncount_below(thal_request *request, const thal_request *ancestor)
{
    for (; request != ancestor; request = request->parent)
        atomic_fetch_sub(&request->stateful_runs, 1);
}

bool thal_retry_count_run(thal_request *request)
{
    for (thal_request *each = request; each; each = each->parent) {
        if (atomic_fetch_add(&each->stateful_runs, 1) & RETRY_ALLOWED) {
            uncount_below(request, each->parent);
            return false;
        }
    }
    return true;
}

void thal_retry_uncount_run(thal_request *request)
{
    uncount_below(request, NULL);
}

bool thal_retry_allow(thal_request *request)
{
    unsigned runs = 0;
    return atomic_compare_exchange_strong(&request->stateful_runs, &runs, RETRY_ALLOWED) ||
           (runs & RETRY_ALLOWED);
}

thal_status thal_retry_vet(thal_request *request, thal_status error)
{
    bool is_safe =
        !error || thal_status_code(error) != THAL_UNAVAILABLE || thal_retry_allow(request);
    return is_safe ? error : thal_retry_forbid(error);
}

/* Refusals read "cause; retry later, or do this". Returns what follows the advice to retry. */
static const char *other_advice(const char *advice)
{
    const char *comma = strstr(advice, ", ");
    const char *choice = strstr(advice, " or ");
    if (comma && (!choice || comma + 1 < choice))
        return comma + strlen(", ");
    return choice ? choice + strlen(" or ") : "";
}

thal_status thal_retry_forbid(thal_status error)
{
    const char *message = thal_status_message(error);
    const char *advice = strstr(message, "; retry");
    const char *rest = advice ? other_advice(advice) : "";
    int cause_size = (int)(advice ? (size_t)(advice - message) : strlen(message));
    thal_status status =
        thal_fail(THAL_INTERNAL,
                  "a stateful model may have applied the request already, so do not send it again; "
                  "restart its sequence, if it has one. It then failed: %.*s%s%s",
                  cause_size, message, *rest ? "; " : "", rest);
    thal_status_free(error);
    return status;
}
