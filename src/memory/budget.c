#include "memory/budget.h"

#include "base/checked.h"

enum {
    OVERDRAFT_SHARE = 4,
    LARGEST_SMALL_ANSWER = 32 << 10,
};

thal_status thal_budget_charge(thal_budget *budget, size_t size)
{
    size_t used = atomic_load_explicit(&budget->used, memory_order_relaxed);
    size_t total;
    do {
        if (!thal_size_add(used, size, &total) || total > budget->limit)
            return thal_fail(THAL_UNAVAILABLE,
                             "%zu more bytes do not fit in the server's byte budget of %zu, of "
                             "which %zu are in use; retry later or raise --byte-budget",
                             size, budget->limit, used);
    } while (!atomic_compare_exchange_weak_explicit(&budget->used, &used, total,
                                                    memory_order_relaxed, memory_order_relaxed));
    return THAL_OK;
}

void thal_budget_force(thal_budget *budget, size_t size)
{
    atomic_fetch_add_explicit(&budget->used, size, memory_order_relaxed);
}

thal_status thal_budget_check_answer(thal_budget *budget, size_t size, size_t own_size)
{
    if (size <= LARGEST_SMALL_ANSWER)
        return THAL_OK;
    size_t used = atomic_load_explicit(&budget->used, memory_order_relaxed);
    used -= THAL_MIN(own_size, used);
    if (used <= budget->limit || used - budget->limit <= budget->limit / OVERDRAFT_SHARE)
        return THAL_OK;
    return thal_fail(THAL_UNAVAILABLE,
                     "an answer of %zu bytes was dropped, because unsent ones have taken the "
                     "server's byte budget of %zu to %zu; retry later or raise --byte-budget",
                     size, budget->limit, used);
}

void thal_budget_refund(thal_budget *budget, size_t size)
{
    atomic_fetch_sub_explicit(&budget->used, size, memory_order_relaxed);
}
