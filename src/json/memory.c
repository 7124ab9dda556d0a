/* simdjson writes four bytes for each token, and a copy of each string. At worst every byte is a
 * token, but numbers with a few decimals have a sixth of that. Counting takes another pass over the
 * text, so it is done only where the worst case would weigh on the budget. */
#include "json/memory.h"

#include "base/checked.h"
#include "memory/budget.h"

enum {
    BYTES_PER_TOKEN = 4,
    SMALL_SHARE = 16,
};

/* A token is a punctuation mark, or starts after one, a blank or a quote. */
static size_t most_tokens(const char *text, size_t size)
{
    static const uint8_t weights[256] = {
        ['{'] = 2, ['}'] = 2,  ['['] = 2,  [']'] = 2,  [':'] = 2,  [','] = 2,  ['"'] = 2,
        [' '] = 1, ['\t'] = 1, ['\n'] = 1, ['\r'] = 1, [0x0c] = 2, [0x1a] = 2, /* The vector code
                                                                                  takes these for a
                                                                                  comma and a colon.
                                                                                */
    };
    size_t count = 1;
    for (size_t i = 0; i < size; i++)
        count += weights[(unsigned char)text[i]];
    return THAL_MIN(count, size);
}

thal_status thal_json_memory_charge(thal_budget *budget, const char *text, size_t size,
                                    size_t *out_charged)
{
    *out_charged = 0;
    bool is_light = size <= budget->limit / SMALL_SHARE / (1 + BYTES_PER_TOKEN);
    size_t needed = size + BYTES_PER_TOKEN * (is_light ? size : most_tokens(text, size));
    THAL_TRY(thal_status_prefix(thal_budget_charge(budget, needed),
                                "no room to parse %zu bytes of JSON", size));
    *out_charged = needed;
    return THAL_OK;
}

void thal_json_memory_refund(thal_budget *budget, size_t charged)
{
    thal_budget_refund(budget, charged);
}
