#include "service/auth.h"

#include "base/arena.h"
#include "base/checked.h"
#include "base/lookalike.h"
#include "os/text_file.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_KEY_FILE = 1 << 20,
    LONGEST_KEY = 1024,
    KEYS_PER_REQUEST = 4, /* Further keys are ignored, so one request cannot try many guesses. */
};

typedef struct restriction {
    const char *header; /* NULL if the API is not restricted. */
    thal_view value;
} restriction;

/* Never changes once it is in use. Requests read it with no lock, so a set that has been replaced
 * is kept until the thal_auth is destroyed. */
typedef struct key_set {
    struct key_set *replaced;
    thal_arena arena;
    thal_view *keys;
    size_t count;
} key_set;

struct thal_auth {
    thal_arena arena;
    const char *key_file;       /* NULL if no key is needed. */
    _Atomic(key_set *) key_set; /* NULL then too. */
    restriction restrictions[THAL_PROTOCOL_COUNT][THAL_API_COUNT];
};

static const struct {
    const char *flag;
    const char *header_prefix;
    const char *noun; /* Triton's word, which clients match. */
} protocols[] = {
    [THAL_PROTOCOL_HTTP] = {"--http-restricted-api", "", "API"},
    [THAL_PROTOCOL_GRPC] = {"--grpc-restricted-protocol", "triton-grpc-protocol-", "protocol"},
};

static const char *const restrictable[THAL_API_COUNT] = {
    [THAL_API_HEALTH] = "health",
    [THAL_API_METADATA] = "metadata",
    [THAL_API_INFERENCE] = "inference",
    [THAL_API_SHARED_MEMORY] = "shared-memory",
    [THAL_API_MODEL_CONFIG] = "model-config",
    [THAL_API_MODEL_REPOSITORY] = "model-repository",
    [THAL_API_STATISTICS] = "statistics",
    [THAL_API_TRACE] = "trace",
    [THAL_API_LOGGING] = "logging",
};

static thal_view trimmed(thal_view text)
{
    while (text.size && isspace((unsigned char)text.data[0]))
        text = (thal_view){text.data + 1, text.size - 1};
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool is_one_word(thal_view text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    }
    return text.size > 0;
}

static thal_status add_key(key_set *set, thal_view key, const char *path, size_t line)
{
    thal_lookalike lookalike = thal_lookalike_find(key.data, key.size);
    if (lookalike.size)
        return thal_fail(THAL_INVALID_ARG, "line %zu of '%s' is not a key: %s", line, path,
                         lookalike.advice);
    if (key.size > LONGEST_KEY || !is_one_word(key))
        return thal_fail(THAL_INVALID_ARG,
                         "line %zu of '%s' is not a key; write one a line, of up to %d printable "
                         "ASCII characters and no spaces",
                         line, path, LONGEST_KEY);
    thal_view *keys = thal_arena_grow(&set->arena, set->keys, set->count, sizeof *keys);
    if (!keys)
        return thal_fail_memory();
    set->keys = keys;
    keys[set->count++] = key;
    return THAL_OK;
}

static thal_status read_keys(key_set *set, const char *path)
{
    char *bytes;
    size_t size;
    THAL_TRY(thal_text_file_read(&set->arena, path, LARGEST_KEY_FILE, &bytes, &size));
    for (size_t start = 0, line = 1; start < size; line++) {
        const char *newline = memchr(bytes + start, '\n', size - start);
        size_t end = newline ? (size_t)(newline - bytes) : size;
        thal_view key = trimmed((thal_view){bytes + start, end - start});
        if (key.size && key.data[0] != '#')
            THAL_TRY(add_key(set, key, path, line));
        start = end + 1;
    }
    if (!set->count)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' holds no key; add one: openssl rand -hex 32 >> '%s'", path, path);
    return THAL_OK;
}

static void destroy_key_sets(key_set *set)
{
    for (key_set *next; set; set = next) {
        next = set->replaced;
        thal_arena_deinit(&set->arena);
        free(set);
    }
}

static bool have_same_keys(const key_set *a, const key_set *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->keys[i].size == b->keys[i].size &&
               memcmp(a->keys[i].data, b->keys[i].data, a->keys[i].size) == 0;
    return same;
}

thal_status thal_auth_reload(thal_auth *auth)
{
    if (!auth || !auth->key_file)
        return THAL_OK;
    key_set *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return thal_fail_memory();
    thal_status status = read_keys(fresh, auth->key_file);
    key_set *current = auth->key_set;
    if (status || (current && have_same_keys(fresh, current))) {
        destroy_key_sets(fresh);
        return thal_status_prefix(status, "--api-key-file");
    }
    fresh->replaced = current;
    auth->key_set = fresh;
    return THAL_OK;
}

static thal_status restrict_api(restriction *each_api, thal_view name, restriction rule)
{
    for (size_t api = 0; api < THAL_API_COUNT; api++) {
        if (!restrictable[api] || !thal_view_is_any_case(name, restrictable[api]))
            continue;
        if (each_api[api].header)
            return thal_fail(THAL_INVALID_ARG, "'%s' is restricted twice; name it only once",
                             restrictable[api]);
        each_api[api] = rule;
        return THAL_OK;
    }
    return thal_fail(THAL_INVALID_ARG,
                     "there is no API '%.*s'; choose among health, metadata, inference, "
                     "shared-memory, model-config, model-repository, statistics, trace and logging",
                     THAL_VIEW(name));
}

static thal_status read_rule(thal_auth *auth, thal_protocol protocol, const char *text)
{
    const char *colon = text + strcspn(text, ":=");
    const char *equals = *colon == ':' ? strchr(colon, '=') : NULL;
    thal_view key = {colon + 1, equals ? (size_t)(equals - colon) - 1 : 0};
    if (!equals || !equals[1] || !is_one_word(key))
        return thal_fail(THAL_INVALID_ARG, "write APIS:KEY=VALUE with no part empty, as in "
                                           "model-repository,trace:admin-key=SECRET");
    restriction rule = {thal_arena_printf(&auth->arena, "%s%.*s", protocols[protocol].header_prefix,
                                          THAL_VIEW(key)),
                        {equals + 1, strlen(equals + 1)}};
    if (!rule.header)
        return thal_fail_memory();
    while (text <= colon) {
        thal_view name = {text, strcspn(text, ",:")};
        THAL_TRY(restrict_api(auth->restrictions[protocol], name, rule));
        text += name.size + 1;
    }
    return THAL_OK;
}

static thal_status init(thal_auth *auth, const thal_auth_options *options)
{
    for (thal_protocol protocol = 0; protocol < THAL_PROTOCOL_COUNT; protocol++) {
        for (size_t i = 0; i < options->restricted[protocol].count; i++) {
            thal_status status = read_rule(auth, protocol, options->restricted[protocol].rules[i]);
            THAL_TRY(thal_status_prefix(status, "%s", protocols[protocol].flag));
        }
    }
    auth->key_file = options->key_file;
    return thal_auth_reload(auth);
}

thal_status thal_auth_create(const thal_auth_options *options, thal_auth **out_auth)
{
    *out_auth = NULL;
    if (!options->key_file && !options->restricted[THAL_PROTOCOL_HTTP].count &&
        !options->restricted[THAL_PROTOCOL_GRPC].count)
        return THAL_OK;
    thal_auth *auth = calloc(1, sizeof *auth);
    if (!auth)
        return thal_fail_memory();
    thal_status status = init(auth, options);
    if (status)
        thal_auth_destroy(auth);
    else
        *out_auth = auth;
    return status;
}

void thal_auth_destroy(thal_auth *auth)
{
    if (!auth)
        return;
    destroy_key_sets(auth->key_set);
    thal_arena_deinit(&auth->arena);
    free(auth);
}

/* Does the same work for each byte of `given`, wherever the two differ and however long `secret`
 * is. `volatile` keeps the compiler from leaving early. */
static bool equals_secret(thal_view given, thal_view secret)
{
    volatile size_t difference = given.size ^ secret.size;
    for (size_t i = 0; i < given.size; i++) {
        size_t within = i & -(size_t)(i < secret.size);
        difference |= (unsigned char)(given.data[i] ^ secret.data[within]);
    }
    return difference == 0;
}

static void try_key(const thal_auth *auth, thal_view key, thal_credentials *credentials)
{
    if (credentials->key_count++ >= KEYS_PER_REQUEST || key.size > LONGEST_KEY)
        return;
    const key_set *set = atomic_load_explicit(&auth->key_set, memory_order_acquire);
    for (size_t i = 0; set && i < set->count; i++)
        credentials->has_valid_key |= equals_secret(key, set->keys[i]);
}

bool thal_auth_is_secret(const thal_auth *auth, thal_view name)
{
    if (!auth)
        return false;
    for (size_t protocol = 0; protocol < THAL_PROTOCOL_COUNT; protocol++) {
        for (size_t api = 0; api < THAL_API_COUNT; api++) {
            const char *header = auth->restrictions[protocol][api].header;
            if (header && thal_view_is_any_case(name, header))
                return true;
        }
    }
    return auth->key_file && (thal_view_is_any_case(name, "authorization") ||
                              thal_view_is_any_case(name, "x-api-key"));
}

void thal_auth_read_header(const thal_auth *auth, thal_view name, thal_view value,
                           thal_credentials *credentials)
{
    static const char scheme[] = "Bearer ";
    const size_t scheme_size = sizeof scheme - 1;
    if (!auth)
        return;
    if (thal_view_is_any_case(name, "x-api-key"))
        try_key(auth, value, credentials);
    else if (thal_view_is_any_case(name, "authorization") && value.size > scheme_size &&
             strncasecmp(value.data, scheme, scheme_size) == 0)
        try_key(auth, trimmed((thal_view){value.data + scheme_size, value.size - scheme_size}),
                credentials);
    for (size_t api = 0; api < THAL_API_COUNT; api++) {
        const restriction *rule = &auth->restrictions[credentials->protocol][api];
        if (rule->header && thal_view_is_any_case(name, rule->header) &&
            equals_secret(value, rule->value))
            credentials->unlocked |= 1U << api;
    }
}

thal_status thal_auth_admit(const thal_auth *auth, thal_api api,
                            const thal_credentials *credentials, thal_refusal *out_refusal)
{
    if (api == THAL_API_NONE) {
        *out_refusal = THAL_REFUSAL_NO_API;
        return thal_fail(THAL_INTERNAL, "this route belongs to no API of service/auth.h, so nobody "
                                        "may use it; this is a bug in the server");
    }
    if (!auth)
        return THAL_OK;
    bool is_keyless = api == THAL_API_HEALTH || api == THAL_API_CONSOLE;
    bool needs_key = auth->key_file && !is_keyless;
    if (needs_key && !credentials->has_valid_key) {
        *out_refusal = THAL_REFUSAL_UNAUTHENTICATED;
        return thal_fail(THAL_INVALID_ARG,
                         "%s; send one of the server's as 'authorization: Bearer KEY' or "
                         "'x-api-key: KEY'",
                         credentials->key_count ? "the API key is not valid"
                                                : "this server needs an API key");
    }
    const char *header = auth->restrictions[credentials->protocol][api].header;
    if (header && !(credentials->unlocked & 1U << api)) {
        *out_refusal = THAL_REFUSAL_RESTRICTED;
        return thal_fail(THAL_UNAVAILABLE,
                         "This %s is restricted, expecting header '%s'; send it with the value "
                         "that %s gives for %s",
                         protocols[credentials->protocol].noun, header,
                         protocols[credentials->protocol].flag, restrictable[api]);
    }
    return THAL_OK;
}
