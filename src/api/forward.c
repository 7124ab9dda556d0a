/* Triton reads these patterns with RE2. They are rewritten for the C library's POSIX matcher. */
#include "api/forward.h"

#include "base/checked.h"
#include "base/text.h"
#include "base/utf8.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>

enum {
    LONGEST_NAME = 255
};

struct thal_forward {
    regex_t regex;
};

static const char *class_members(char escape)
{
    switch (tolower((unsigned char)escape)) {
    case 'd':
        return "0-9";
    case 'w':
        return "[:alnum:]_";
    case 's':
        return "[:space:]";
    default:
        return NULL;
    }
}

/* Each of these returns what follows the part that it read, or NULL if it has no POSIX form. */
static const char *rewrite_escape(const char *at, bool in_brackets, thal_text *out)
{
    char escape = at[1];
    const char *members = class_members(escape);
    bool negated = isupper((unsigned char)escape);
    if (members && !in_brackets)
        thal_text_printf(out, "[%s%s]", negated ? "^" : "", members);
    else if (members && !negated)
        thal_text_add(out, members);
    else if (ispunct((unsigned char)escape) && in_brackets)
        thal_text_printf(out, "[.%c.]", escape);
    else if (ispunct((unsigned char)escape) || (escape == 'b' && !in_brackets))
        thal_text_printf(out, "%s%c", strchr("<>`'", escape) ? "" : "\\", escape);
    else
        return NULL;
    return at + 2;
}

static const char *rewrite_brackets(const char *at, thal_text *out)
{
    size_t opening = at[1] == '^' ? 2 : 1;
    opening += at[opening] == ']';
    thal_text_append(out, at, opening);
    for (at += opening; at && *at && *at != ']';) {
        if (*at == '\\') {
            at = rewrite_escape(at, true, out);
            /* After a class, RE2 reads a dash as itself and POSIX as a broken range. */
            if (at && *at == '-' && class_members(at[-1])) {
                thal_text_add(out, "[.-.]");
                at++;
            }
            continue;
        }
        const char *class_end = strncmp(at, "[:", 2) == 0 ? strstr(at, ":]") : NULL;
        size_t size = class_end ? (size_t)(class_end - at) + 2 : 1;
        thal_text_append(out, at, size);
        at += size;
    }
    return at;
}

static bool rewrite(const char *at, thal_text *out)
{
    while (at && *at) {
        if (strncmp(at, "(?i)", 4) == 0) {
            at += 4;
        } else if (strncmp(at, "(?:", 3) == 0 || strncmp(at, "(?i:", 4) == 0) {
            thal_text_add(out, "(");
            at = strchr(at, ':') + 1;
        } else if (*at == '\\') {
            at = rewrite_escape(at, false, out);
        } else if (*at == '[') {
            at = rewrite_brackets(at, out);
        } else {
            /* Whether a repeat is lazy does not change what matches. */
            thal_text_append(out, at, 1);
            at += strchr("*+?}", *at) && at[1] == '?' ? 2 : 1;
        }
    }
    return at != NULL;
}

static thal_status compile(const char *pattern, regex_t *out_regex)
{
    thal_text posix = {0};
    char reason[128] = "of the escapes with letters, only \\d, \\w, \\s and \\b are known";
    bool valid = rewrite(pattern, &posix);
    const char *text = thal_text_string(&posix);
    bool failed = posix.failed;
    if (valid && !failed) {
        int error = regcomp(out_regex, text, REG_EXTENDED | REG_ICASE | REG_NOSUB);
        valid = !error;
        if (error)
            regerror(error, out_regex, reason, sizeof reason);
    }
    thal_text_deinit(&posix);
    if (failed)
        return thal_fail_memory();
    if (!valid)
        return thal_fail(THAL_INVALID_ARG,
                         "the header forward pattern '%s' is not valid (%s); write a regular "
                         "expression such as '^x-tenant-.*'",
                         pattern, reason);
    return THAL_OK;
}

thal_status thal_forward_create(const char *pattern, thal_forward **out_forward)
{
    *out_forward = NULL;
    if (!pattern || !*pattern)
        return THAL_OK;
    thal_forward *forward = malloc(sizeof *forward);
    if (!forward)
        return thal_fail_memory();
    thal_status status = compile(pattern, &forward->regex);
    if (status)
        free(forward);
    else
        *out_forward = forward;
    return status;
}

void thal_forward_destroy(thal_forward *forward)
{
    if (forward)
        regfree(&forward->regex);
    free(forward);
}

bool thal_forward_matches(const thal_forward *forward, thal_view name)
{
    if (!forward || name.size > LONGEST_NAME)
        return false;
    char terminated[LONGEST_NAME + 1];
    memcpy(terminated, name.data, name.size);
    terminated[name.size] = '\0';
    return regexec(&forward->regex, terminated, 0, NULL, 0) == 0;
}

static bool is_reserved(const char *name)
{
    static const char *const reserved[] = {"sequence_id",       "sequence_start", "sequence_end",
                                           "priority",          "timeout",        "headers",
                                           "binary_data_output"};
    for (size_t i = 0; i < THAL_COUNT(reserved); i++) {
        if (strcmp(name, reserved[i]) == 0)
            return true;
    }
    return strncmp(name, "triton_", strlen("triton_")) == 0;
}

thal_status thal_forward_header(const thal_forward *forward, thal_view name, thal_view value,
                                thal_request *request)
{
    if (!thal_forward_matches(forward, name))
        return THAL_OK;
    char *key = thal_arena_copy(&request->arena, name.data, name.size);
    char *text = thal_arena_copy(&request->arena, value.data, value.size);
    if (!key || !text)
        return thal_fail_memory();
    if (is_reserved(key))
        return thal_fail(THAL_INVALID_ARG,
                         "the header '%s' cannot be forwarded, because that parameter name is "
                         "reserved; rename the header or narrow the forward pattern",
                         key);
    thal_utf8_repair(text, value.size);
    thal_parameter parameter = {.name = key, .kind = THAL_PARAMETER_STRING, .as.string = text};
    return thal_request_add_parameter(request, &parameter);
}
