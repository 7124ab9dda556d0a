/* Bytes that belong to someone else. They do not end in a NUL. */
#ifndef THAL_BASE_VIEW_H
#define THAL_BASE_VIEW_H

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* `data` is NULL only where a function says that the view can be absent. */
typedef struct thal_view {
    const char *data;
    size_t size;
} thal_view;

/* The arguments of "%.*s". */
#define THAL_VIEW(view) (int)(view).size, (view).data ? (view).data : ""

static inline thal_view thal_view_of(const char *string)
{
    return (thal_view){string, strlen(string)};
}

static inline bool thal_view_equal(thal_view a, thal_view b)
{
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool thal_view_is(thal_view view, const char *string)
{
    return thal_view_equal(view, thal_view_of(string));
}

/* The same, whatever the case of ASCII letters. */
static inline bool thal_view_is_any_case(thal_view view, const char *string)
{
    return view.size == strlen(string) &&
           (!view.size || strncasecmp(view.data, string, view.size) == 0);
}

#endif
