#include "repository/storage/s3/s3.h"

#include "base/checked.h"
#include "expect.h"

static void builds_urls(void **state)
{
    (void)state;
    static const char *const cases[][5] = {
        /* Repository, AWS_ENDPOINT_URL, region, key, URL. */
        {"s3://b/m", NULL, "eu-west-1", "", "https://b.s3.eu-west-1.amazonaws.com/"},
        {"s3://b", NULL, "cn-north-1", "k", "https://b.s3.cn-north-1.amazonaws.com.cn/k"},
        {"s3://a.b/m", NULL, "us-east-1", "k", "https://s3.us-east-1.amazonaws.com/a.b/k"},
        {"s3://h:9000/b/m", "http://other", "r", "", "http://h:9000/b"},
        {"s3://https://h/b/m", NULL, "r", "k", "https://h/b/k"},
        {"s3://[::1]:9000/b", NULL, "r", "k", "http://[::1]:9000/b/k"},
        {"s3://b", "https://h:1/", "r", "a +/é%~?", "https://h:1/b/a%20%2B/%C3%A9%25~%3F"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_arena arena = {0};
        thal_text url = {0};
        thal_s3_address address;
        expect_ok(thal_s3_parse_address(&arena, cases[i][0], cases[i][1], &address));
        thal_s3_add_url(&url, &address, cases[i][2], cases[i][3]);
        assert_string_equal(thal_text_string(&url), cases[i][4]);
        thal_text_deinit(&url);
        thal_arena_deinit(&arena);
    }
}

static void refuses_bad_addresses(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"s3://", NULL, "no valid bucket"},
        {"s3://h:9000", NULL, "no valid bucket"},
        {"s3://h:9000/../m", NULL, "no valid bucket"},
        {"s3://b?x/m", NULL, "no valid bucket"},
        {"s3://b/m/../n", NULL, "'..'"},
        {"s3://h:port/b", NULL, "a host and a port"},
        {"s3://https:///b", NULL, "a host and a port"},
        {"s3://b", "h:9000", "AWS_ENDPOINT_URL must be"},
        {"s3://b", "http://h/path", "with no path"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_arena arena = {0};
        thal_s3_address address;
        expect_failure(thal_s3_parse_address(&arena, cases[i][0], cases[i][1], &address),
                       THAL_INVALID_ARG, cases[i][2]);
        thal_arena_deinit(&arena);
    }
}

static void a_region_cannot_name_another_host(void **state)
{
    (void)state;
    thal_s3_region region = {"before"};
    assert_false(thal_s3_set_region(&region, "example.invalid/"));
    assert_false(thal_s3_set_region(&region, ""));
    assert_string_equal(region.name, "before");
}

static const char *key_of(thal_arena *arena, const char *xml)
{
    return thal_s3_xml_text(arena, (thal_s3_xml){xml, xml + strlen(xml)}, "Key");
}

static void decodes_xml(void **state)
{
    (void)state;
    thal_arena arena = {0};
    assert_string_equal(key_of(&arena, "<KeyCount>1</KeyCount><Key a='b'>k</Key>"), "k");
    assert_string_equal(key_of(&arena, "<Key>&amp;lt;&#34;&#xE9;&#8364;&#x1F30A;</Key>"),
                        "&lt;\"é€\xF0\x9F\x8C\x8A");
    assert_string_equal(key_of(&arena, "<Key/><Key>k</Key>"), "");
    assert_string_equal(key_of(&arena, "<Key"), "");
    assert_null(key_of(&arena, "<Key>a&#0;b</Key>"));
    assert_null(key_of(&arena, "<Key>a&amp</Key>"));
    assert_null(key_of(&arena, "<Key>&#x110000;</Key>"));
    thal_arena_deinit(&arena);
}

/* The listing in Amazon's "Signature Calculations for the Authorization Header". */
static void signs_amazons_example(void **state)
{
    (void)state;
    static const char *const urls[] = {
        "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J",
        "https://examplebucket.s3.amazonaws.com:443/?max-keys=2&prefix=J",
        "http://examplebucket.s3.amazonaws.com:80/?max-keys=2&prefix=J",
    };
    const time_t may_24_2013 = 1369353600;
    thal_s3_session session = {
        .credentials = {.key_id = "ID", .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"},
        .region = {"us-east-1"}};
    expect_ok(thal_openssl_open(&session.openssl));
    for (size_t i = 0; i < THAL_COUNT(urls); i++) {
        thal_s3_signature signature;
        expect_ok(thal_s3_sign(&session, &session.arena, urls[i], may_24_2013, &signature));
        assert_int_equal(signature.count, 4);
        assert_string_equal(signature.lines[0], "host: examplebucket.s3.amazonaws.com");
        assert_string_equal(
            signature.lines[3],
            "Authorization: AWS4-HMAC-SHA256 Credential=ID/20130524/us-east-1/s3/aws4_request, "
            "SignedHeaders=host;x-amz-content-sha256;x-amz-date, "
            "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
    }
    thal_arena_deinit(&session.arena);
}

static void signs_any_other_port(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"http://h:443/b", "host: h:443"},    {"https://h:80/b", "host: h:80"},
        {"http://h:8080/b", "host: h:8080"},  {"http://[::80]/b", "host: [::80]"},
        {"http://[::1]:80/b", "host: [::1]"}, {"http://[::1]:9000/b", "host: [::1]:9000"},
    };
    thal_s3_session session = {.credentials = {.key_id = "ID", .secret = "s"}, .region = {"r"}};
    expect_ok(thal_openssl_open(&session.openssl));
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_s3_signature signature;
        expect_ok(thal_s3_sign(&session, &session.arena, cases[i][0], 0, &signature));
        assert_string_equal(signature.lines[0], cases[i][1]);
    }
    thal_arena_deinit(&session.arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(builds_urls),
        cmocka_unit_test(refuses_bad_addresses),
        cmocka_unit_test(a_region_cannot_name_another_host),
        cmocka_unit_test(decodes_xml),
        cmocka_unit_test(signs_amazons_example),
        cmocka_unit_test(signs_any_other_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
