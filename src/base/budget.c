#include "base/budget.h"

#include "base/checked.h"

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

void thal_budget_refund(thal_budget *budget, size_t size)
{
    atomic_fetch_sub_explicit(&budget->used, size, memory_order_relaxed);
}
