#include "base/checked.h"
#include "cli/flags/serve_options.h"
#include "expect.h"
#include "os/system.h"

#define WORDS(...) (char *[]){__VA_ARGS__}, THAL_COUNT(((char *[]){__VA_ARGS__}))
#define AS_TRITON(options, ...)                                                                    \
    thal_serve_options_init(options, WORDS("--model-store=m", __VA_ARGS__), true)
#define AS_THALASSA(options, ...) thal_serve_options_init(options, WORDS(__VA_ARGS__), false)

static void expect_refusal(char *argument, const char *part)
{
    thal_serve_options options;
    expect_failure(AS_TRITON(&options, argument), THAL_INVALID_ARG, part);
    thal_serve_options_deinit(&options);
}

static bool is_unmet(const thal_serve_options *options, const char *name)
{
    thal_flag_table table = options->parser.table;
    size_t i = 0;
    while (!table.rows[i].name || strcmp(table.rows[i].name, name) != 0)
        i++;
    return options->parser.unmet[i];
}

static void the_table_is_sound(void **state)
{
    (void)state;
    thal_flag_table table = thal_serve_flags();
    for (const thal_flag *flag = table.rows; flag < table.rows + table.count; flag++) {
        if (!flag->name)
            continue;
        for (const thal_flag *other = table.rows; other < flag; other++)
            assert_string_not_equal(other->name ? other->name : "", flag->name);
        assert_int_equal(flag->effect == THAL_FLAG_ACTS, flag->target.size > 0);
        int64_t number;
        if (flag->harmless)
            expect_ok(thal_flag_read(flag->type, flag->harmless, &number));
        size_t size = flag->target.size;
        if (size && flag->type->kind == THAL_FLAG_LIST)
            assert_int_equal(size, sizeof(thal_flag_list));
        else if (size && flag->type->kind == THAL_FLAG_TEXT)
            assert_int_equal(size, sizeof(char *));
        else if (size && size < sizeof number)
            assert_int_equal(flag->type->max >> (8 * size), 0);
    }
}

static void only_the_address_differs_between_the_two_names(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(AS_THALASSA(&options, "model.onnx"));
    assert_string_equal(options.http.address.host, "127.0.0.1");
    assert_string_equal(options.grpc.address.host, "127.0.0.1");
    assert_string_equal(options.metrics.address.host, "127.0.0.1");
    assert_true(options.service.models.loose_paths);
    thal_serve_options_deinit(&options);

    expect_ok(AS_TRITON(&options, "--"));
    assert_string_equal(options.http.address.host, "0.0.0.0");
    assert_string_equal(options.grpc.address.host, "0.0.0.0");
    assert_string_equal(options.metrics.address.host, "0.0.0.0");
    assert_false(options.service.models.loose_paths);
    assert_int_equal(options.http.address.port, 8000);
    assert_int_equal(options.grpc.address.port, 8001);
    assert_int_equal(options.metrics.address.port, 8002);
    assert_int_equal(options.http.max_input_size, 64 << 20);
    assert_int_equal(options.grpc.max_message_size, INT32_MAX);
    assert_int_equal(options.grpc.max_header_size, 64 << 10);
    assert_int_equal(options.grpc.idle_timeout_ms, 300000);
    assert_int_equal(options.service.byte_budget, thal_system_memory_bytes() / 2);
    assert_int_equal(options.loop_count, thal_system_cpu_count());
    assert_true(options.service.auto_complete && options.service.strict_readiness);
    thal_serve_options_deinit(&options);
}

static void a_protocols_address_beats_host_in_any_order(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(AS_TRITON(&options, "--http-address", "::1", "--host=localhost"));
    assert_string_equal(options.http.address.host, "::1");
    assert_string_equal(options.metrics.address.host, "::1");
    assert_string_equal(options.grpc.address.host, "localhost");
    thal_serve_options_deinit(&options);
}

/* Whether getopt_long, given only Triton's flags, would take this prefix for `flag`. */
static bool is_unique(thal_flag_table table, const thal_flag *flag, size_t length)
{
    for (const thal_flag *other = table.rows; other < table.rows + table.count; other++) {
        if (other != flag && other->name && !other->added &&
            strncmp(other->name, flag->name, length) == 0)
            return false;
    }
    return true;
}

static void every_prefix_that_triton_takes_means_the_same_here(void **state)
{
    (void)state;
    thal_flag_table table = thal_serve_flags();
    size_t tried = 0;
    for (const thal_flag *flag = table.rows; flag < table.rows + table.count; flag++) {
        if (!flag->name || flag->added || flag->type->kind == THAL_FLAG_SWITCH)
            continue;
        for (size_t length = 1; length <= strlen(flag->name); length++) {
            thal_arena arena = {0};
            char *prefix = thal_arena_printf(&arena, "--%.*s", (int)length, flag->name);
            if (is_unique(table, flag, length) && strcmp(prefix, "--host") != 0) {
                expect_refusal(prefix, thal_arena_printf(&arena, "--%s needs a value", flag->name));
                tried++;
            }
            thal_arena_deinit(&arena);
        }
    }
    assert_true(tried > 500);
}

static void host_with_a_policy_is_host_policy(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(AS_TRITON(&options, "--host=gpu_0,numa-node=0"));
    assert_null(options.given.host);
    assert_true(is_unmet(&options, "host-policy"));
    thal_serve_options_deinit(&options);
}

static void values_are_read_as_triton_reads_them(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(AS_TRITON(&options, "--allow-http=OFF", "--allow-grpc", "0", "--reuse-http-port=True",
                        "--log-verbose=true", "--log-format=iso8601", "--id", "--odd",
                        "--http-port=1", "--http-port=65535", "--grpc-infer-response-c=high",
                        "--strict-model-config=on", "--loop=8", "--http-thread-count=3",
                        "--byte=3GiB"));
    assert_false(options.allow_http || options.allow_grpc || options.service.auto_complete);
    assert_true(options.http.address.reuse_port && options.log.format == THAL_LOG_ISO8601);
    assert_false(options.metrics.address.reuse_port);
    assert_int_equal(options.log.verbosity, 1);
    assert_string_equal(options.service.id, "--odd");
    assert_int_equal(options.http.address.port, 65535);
    assert_int_equal(options.grpc.compression_level, 3);
    assert_int_equal(options.loop_count, 3);
    assert_int_equal(options.service.byte_budget, UINT64_C(3) << 30);
    thal_serve_options_deinit(&options);
}

static void settings_split_at_the_first_comma_before_the_equals_sign(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(
        AS_TRITON(&options, "--backend-config=python,path=a=b,c", "--backend-config=size=1,2"));
    const thal_backend_setting *settings = options.service.backend_settings;
    assert_int_equal(options.service.backend_setting_count, 2);
    assert_string_equal(settings[0].backend, "python");
    assert_string_equal(settings[0].key, "path");
    assert_string_equal(settings[0].value, "a=b,c");
    assert_string_equal(settings[1].backend, "");
    assert_string_equal(settings[1].value, "1,2");
    thal_serve_options_deinit(&options);
}

static void two_dashes_end_the_flags(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(AS_THALASSA(&options, "a", "--model-repository", "b", "--", "--c"));
    assert_int_equal(options.service.models.path_count, 3);
    assert_string_equal(options.service.models.paths[1], "--c");
    thal_serve_options_deinit(&options);
}

static void the_last_value_decides_a_warning_unless_the_flag_repeats(void **state)
{
    (void)state;
    thal_serve_options options;
    expect_ok(AS_TRITON(&options, "--allow-sagemaker=1", "--allow-sagemaker=off",
                        "--host-policy=a,numa-node=0", "--host-policy=b,numa-node=0"));
    assert_false(is_unmet(&options, "allow-sagemaker"));
    assert_true(is_unmet(&options, "host-policy"));
    thal_serve_options_deinit(&options);
}

static void bad_values_are_named(void **state)
{
    (void)state;
    expect_refusal("--http-port=65536", "from 0 to 65535");
    expect_refusal("--http-port=80a", "'80a' is not a whole number");
    expect_refusal("--http-port=", "'' is not a whole number");
    expect_refusal("--exit-timeout-secs=99999999999999999999", "not a whole number");
    expect_refusal("--byte-budget=1.5G", "not a size");
    expect_refusal("--byte-budget=K", "not a size");
    expect_refusal("--byte-budget=9999999999T", "not a size");
    expect_refusal("--grpc-max-message-size=2G", "out of range");
    expect_refusal("--host=localhost:8000", "without a port");
    expect_refusal("--backend-config=python,=1", "KEY=VALUE");
    expect_refusal("--cors-origin=http://localhost/", "no path");
    expect_refusal("--=1", "there is no flag");
    expect_refusal("-", "unexpected argument");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_is_sound),
        cmocka_unit_test(only_the_address_differs_between_the_two_names),
        cmocka_unit_test(a_protocols_address_beats_host_in_any_order),
        cmocka_unit_test(every_prefix_that_triton_takes_means_the_same_here),
        cmocka_unit_test(host_with_a_policy_is_host_policy),
        cmocka_unit_test(values_are_read_as_triton_reads_them),
        cmocka_unit_test(settings_split_at_the_first_comma_before_the_equals_sign),
        cmocka_unit_test(two_dashes_end_the_flags),
        cmocka_unit_test(the_last_value_decides_a_warning_unless_the_flag_repeats),
        cmocka_unit_test(bad_values_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
