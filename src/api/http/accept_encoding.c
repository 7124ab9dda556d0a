#include "api/http/accept_encoding.h"

#include "base/checked.h"
#include "net/http1/parser.h"

enum {
    FULL_QUALITY = 1000,
};

/* Reads "q=0.5" in thousandths. Nothing at all is full quality, and nonsense is 0. */
static unsigned read_quality(thal_view text)
{
    if (!text.size)
        return FULL_QUALITY;
    if (!thal_view_is_any_case(thal_http1_split(&text, '='), "q"))
        return 0;
    thal_view whole = thal_http1_split(&text, '.');
    if (thal_view_is(whole, "1"))
        return FULL_QUALITY;
    uint64_t fraction;
    size_t digits = THAL_MIN(text.size, 3);
    if (!thal_view_is(whole, "0") || !thal_parse_u64(text.data, digits, &fraction))
        return 0;
    for (; digits < 3; digits++)
        fraction *= 10;
    return (unsigned)fraction;
}

thal_coding thal_http_choose_coding(thal_view accepted)
{
    thal_coding best = THAL_CODING_IDENTITY;
    unsigned best_quality = 0;
    while (accepted.size) {
        thal_view item = thal_http1_split(&accepted, ',');
        thal_view name = thal_http1_split(&item, ';');
        unsigned quality = read_quality(item);
        if (quality > best_quality && thal_coding_parse(name, &best))
            best_quality = quality;
    }
    return best;
}
