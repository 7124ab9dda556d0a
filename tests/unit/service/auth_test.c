#include "service/auth.h"

#include "base/checked.h"
#include "scratch_tree.h"

enum {
    ADMITTED = -1
};

static thal_status create(const char *folder, const char *keys, const char *http_rule,
                          thal_auth **out_auth)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/keys", folder);
    if (keys)
        scratch_write(folder, "keys", keys);
    thal_auth_options options = {.key_file = keys ? path : NULL,
                                 .restricted[THAL_PROTOCOL_HTTP] = {&http_rule, http_rule != NULL}};
    return thal_auth_create(&options, out_auth);
}

/* ADMITTED or a thal_refusal. `headers` holds names and values in turn, and ends with NULL. */
static int judge(const thal_auth *auth, thal_protocol protocol, thal_api api,
                 const char *const *headers)
{
    thal_credentials credentials = {.protocol = protocol};
    for (; *headers; headers += 2)
        thal_auth_read_header(auth, thal_view_of(headers[0]), thal_view_of(headers[1]),
                              &credentials);
    thal_refusal refusal;
    thal_status status = thal_auth_admit(auth, api, &credentials, &refusal);
    if (!status)
        return ADMITTED;
    assert_null(strstr(thal_status_message(status), "s3cret"));
    thal_status_free(status);
    return (int)refusal;
}

#define HTTP(auth, api, ...)                                                                       \
    judge(auth, THAL_PROTOCOL_HTTP, api, (const char *[]){__VA_ARGS__, NULL})

static void with_no_rules_only_a_route_without_an_api_is_refused(void **state)
{
    thal_auth *auth;
    expect_ok(create(*state, NULL, NULL, &auth));
    assert_null(auth);
    assert_int_equal(HTTP(auth, THAL_API_INFERENCE, NULL), ADMITTED);
    assert_int_equal(HTTP(auth, THAL_API_NONE, NULL), THAL_REFUSAL_NO_API);
}

static void a_key_must_match_whole(void **state)
{
    static const char *const wrong[] = {"", "s3cre", "s3cret2", "S3CRET", "#comment"};
    thal_auth *auth;
    expect_ok(create(*state, "#comment\n\n  s3cret\r\nother", NULL, &auth));
    assert_int_equal(HTTP(auth, THAL_API_INFERENCE, "X-Api-Key", "s3cret"), ADMITTED);
    assert_int_equal(HTTP(auth, THAL_API_INFERENCE, "authorization", "bearer  other"), ADMITTED);
    assert_int_equal(HTTP(auth, THAL_API_INFERENCE, "authorization", "Basic s3cret"),
                     THAL_REFUSAL_UNAUTHENTICATED);
    for (size_t i = 0; i < THAL_COUNT(wrong); i++)
        assert_int_equal(HTTP(auth, THAL_API_INFERENCE, "x-api-key", wrong[i]),
                         THAL_REFUSAL_UNAUTHENTICATED);
    thal_auth_destroy(auth);
}

static void only_health_and_the_console_need_no_key(void **state)
{
    thal_auth *auth;
    expect_ok(create(*state, "s3cret", NULL, &auth));
    for (thal_api api = THAL_API_NONE + 1; api < THAL_API_COUNT; api++) {
        bool open = api == THAL_API_HEALTH || api == THAL_API_CONSOLE;
        assert_int_equal(HTTP(auth, api, NULL), open ? ADMITTED : THAL_REFUSAL_UNAUTHENTICATED);
    }
    thal_auth_destroy(auth);
}

static void a_fifth_key_is_not_tried(void **state)
{
#define THREE_WRONG "x-api-key", "a", "x-api-key", "b", "x-api-key", "c"
    thal_auth *auth;
    expect_ok(create(*state, "s3cret", NULL, &auth));
    assert_int_equal(HTTP(auth, THAL_API_TRACE, THREE_WRONG, "x-api-key", "s3cret"), ADMITTED);
    assert_int_equal(
        HTTP(auth, THAL_API_TRACE, THREE_WRONG, "x-api-key", "d", "x-api-key", "s3cret"),
        THAL_REFUSAL_UNAUTHENTICATED);
    thal_auth_destroy(auth);
}

static void a_restriction_covers_its_own_apis_and_protocol(void **state)
{
    thal_auth *auth;
    expect_ok(create(*state, NULL, "trace,logging:admin=s3cret", &auth));
    assert_int_equal(HTTP(auth, THAL_API_TRACE, NULL), THAL_REFUSAL_RESTRICTED);
    assert_int_equal(HTTP(auth, THAL_API_LOGGING, "admin", "guess"), THAL_REFUSAL_RESTRICTED);
    assert_int_equal(HTTP(auth, THAL_API_LOGGING, "Admin", "s3cret"), ADMITTED);
    assert_int_equal(HTTP(auth, THAL_API_INFERENCE, NULL), ADMITTED);
    assert_int_equal(judge(auth, THAL_PROTOCOL_GRPC, THAL_API_TRACE, (const char *[]){NULL}),
                     ADMITTED);
    assert_true(thal_auth_is_secret(auth, thal_view_of("ADMIN")));
    assert_false(thal_auth_is_secret(auth, thal_view_of("authorization")));
    thal_auth_destroy(auth);
}

static void mistakes_in_keys_and_rules_are_named(void **state)
{
    thal_auth *auth;
    expect_failure(create(*state, "# none\n", NULL, &auth), THAL_INVALID_ARG, "holds no key");
    expect_failure(create(*state, "one\ntwo words", NULL, &auth), THAL_INVALID_ARG, "line 2");
    expect_failure(create(*state, NULL, "trace:admin=", &auth), THAL_INVALID_ARG, "no part empty");
    expect_failure(create(*state, NULL, "traces:a=b", &auth), THAL_INVALID_ARG, "no API 'traces'");
    expect_failure(create(*state, NULL, "trace,trace:a=b", &auth), THAL_INVALID_ARG, "twice");
    assert_null(auth);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(with_no_rules_only_a_route_without_an_api_is_refused),
        scratch_test(a_key_must_match_whole),
        scratch_test(only_health_and_the_console_need_no_key),
        scratch_test(a_fifth_key_is_not_tried),
        scratch_test(a_restriction_covers_its_own_apis_and_protocol),
        scratch_test(mistakes_in_keys_and_rules_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
