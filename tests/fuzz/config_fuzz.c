/* Model configs in the text format and in JSON, and the checks that follow reading one. */
#include "fuzz.h"

#include "model/discovery/detect.h"

static thal_text as_text(thal_pb message)
{
    thal_text text = {0};
    thal_pb_write_text(message, &text);
    return text;
}

static thal_pb empty_config(thal_pb_store *store)
{
    return thal_pb_create(store, "inference.ModelConfig");
}

/* As a load does it, for a model whose folder is empty and whose file declares `signature`. */
static void check_rules(const char *json, const thal_signature *signature, bool every_problem)
{
    thal_config_source source = {.name = "m", .directory = "/nonexistent/m", .json = json};
    thal_config_options options = {.detect_backend = thal_backend_detect,
                                   .auto_complete = true,
                                   .default_max_batch_size = 4,
                                   .gpu_fallback = true,
                                   .has_cache = true,
                                   .every_problem = every_problem};
    thal_config *config;
    if (!fuzz_accepted(thal_config_read(fuzz_schema(), &source, &options, &config)))
        return;
    int64_t versions[] = {1, 2, 7};
    REQUIRE(thal_config_select_versions(config, versions, 3) <= 3);
    if (fuzz_accepted(thal_config_complete(config, signature))) {
        for (size_t i = 0; i < config->input_count; i++) {
            const thal_config_tensor *input = &config->inputs[i];
            REQUIRE(thal_config_input(config, input->name) == input);
            REQUIRE(input->rank + (config->max_batch_size > 0) <= THAL_MAX_RANK);
            REQUIRE(input->datatype >= THAL_TYPE_BOOL && input->datatype <= THAL_TYPE_BF16);
        }
    }
    thal_config_destroy(config);
}

/* A config survives the text format, the wire format and JSON. */
static void check_message(thal_pb message, uint8_t choice)
{
    static const int64_t shape[] = {-1, 4};
    static const thal_tensor_spec x = {"x", THAL_TYPE_FP32, 2, shape, false};
    static const thal_tensor_spec y = {"y", THAL_TYPE_FP32, 2, shape, false};
    static const thal_signature signature = {&x, 1, &y, 1};

    thal_text text = as_text(message);
    thal_pb from_text = empty_config(message.store);
    REQUIRE_OK(thal_pb_read_text(from_text, "written", fuzz_view(&text).data, text.size));
    REQUIRE_SAME(text, as_text(from_text));

    thal_view wire;
    thal_pb from_wire = empty_config(message.store);
    REQUIRE_OK(thal_pb_encode(message, &wire));
    REQUIRE_OK(thal_pb_decode(from_wire, wire.data, wire.size, false));
    REQUIRE_SAME(as_text(message), as_text(from_wire));

    thal_text json = {0};
    thal_pb from_json = empty_config(message.store);
    thal_pb_write_json(message, &json);
    REQUIRE_OK(thal_pb_read_json(from_json, json.data, json.size));
    REQUIRE_SAME(as_text(message), as_text(from_json));
    check_rules(thal_text_string(&json), choice & 1 ? &signature : NULL, choice & 2);
    thal_text_deinit(&json);
}

static void read_config(thal_view input, bool is_json)
{
    uint8_t choice = fuzz_take_byte(&input);
    thal_pb_store store;
    thal_pb_store_init(&store, fuzz_schema());
    thal_pb message = empty_config(&store);
    if (fuzz_accepted(is_json ? thal_pb_read_json(message, input.data, input.size)
                              : thal_pb_read_text(message, "config.pbtxt", input.data, input.size)))
        check_message(message, choice);
    thal_pb_store_deinit(&store);
}

static void text_format(thal_view input)
{
    read_config(input, false);
}

static void json_format(thal_view input)
{
    read_config(input, true);
}

FUZZ_PARSERS(text_format, json_format, text_format, text_format);
