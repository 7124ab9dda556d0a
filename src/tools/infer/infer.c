#include "base/clock.h"
#include "base/io.h"
#include "tools/infer/internal.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static thal_status describe_model(thal_infer_job *job, thal_pb_store *store)
{
    const thal_infer_options *options = job->options;
    char version[24] = "";
    if (options->version != THAL_LATEST_VERSION)
        snprintf(version, sizeof version, "%jd", (intmax_t)options->version);
    THAL_TRY(thal_client_create(&options->client, &job->client));
    THAL_TRY(
        thal_client_model_metadata(job->client, options->model, version, store, &job->metadata));
    thal_status untold =
        thal_client_model_config(job->client, options->model, version, store, &job->config);
    if (untold)
        job->config = thal_pb_create(store, "inference.ModelConfig");
    thal_status_free(untold);
    return THAL_OK;
}

/* Whether the model's only output is one row of scores for each picture. */
static bool is_classifier(const thal_infer_job *job)
{
    if (thal_pb_count(job->metadata, "outputs") != 1)
        return false;
    thal_pb output = thal_pb_child_at(job->metadata, "outputs", 0);
    size_t rank = thal_pb_count(output, "shape");
    size_t long_count = 0;
    for (size_t i = rank > 1 && job->specs[job->picture_input].rank == 4; i < rank; i++)
        long_count += thal_pb_int_at(output, "shape", i) != 1;
    return long_count == 1 && !thal_view_is(thal_pb_view(output, "datatype"), "BYTES");
}

static thal_status choose_outputs(thal_infer_job *job)
{
    thal_infer_words named = job->options->outputs;
    uint32_t classes = job->options->class_count;
    if (!classes && !named.count && job->picture_count && is_classifier(job))
        classes = 1;
    size_t count = named.count || !classes ? named.count : thal_pb_count(job->metadata, "outputs");
    job->outputs = THAL_ARENA_NEW(&job->arena, thal_wanted_output, count + 1);
    if (!job->outputs)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++) {
        job->outputs[i].class_count = classes;
        job->outputs[i].name =
            named.count ? named.items[i]
                        : thal_pb_string(thal_pb_child_at(job->metadata, "outputs", i), "name");
    }
    job->output_count = count;
    return THAL_OK;
}

static thal_status print(const thal_infer_job *job, const thal_response *response)
{
    for (size_t i = 0; i < response->body.output_count; i++)
        THAL_TRY(thal_tensor_check(&response->body.outputs[i], "output"));
    thal_text text = {0};
    thal_status status = job->options->json ? thal_infer_write_json(job, response, &text)
                                            : thal_infer_write_text(job, response, &text);
    if (!status) {
        int error = text.failed ? ENOMEM : thal_write_all(STDOUT_FILENO, text.data, text.size);
        status = error ? thal_fail_errno(error, "cannot print the answer") : THAL_OK;
    }
    thal_text_deinit(&text);
    return status;
}

static thal_status send_request(thal_infer_job *job, thal_tensor *given)
{
    const thal_infer_options *options = job->options;
    thal_request_body request = {.model_name = options->model,
                                 .model_version = options->version,
                                 .id = "",
                                 .inputs = given,
                                 .outputs = job->outputs,
                                 .output_count = job->output_count};
    for (size_t i = 0; i < job->input_count; i++) {
        const thal_tensor *input = &job->inputs[i];
        if (input->name)
            given[request.input_count++] = *input;
        if (input->name && options->verbose)
            fprintf(stderr, "Sending %s %s %s\n", input->name, thal_datatype_name(input->datatype),
                    thal_shape_text(input->shape, input->rank).text);
    }
    uint64_t start_ns = thal_now_ns();
    thal_response *response;
    THAL_TRY(thal_client_infer(job->client, &request, &response));
    if (options->verbose)
        fprintf(stderr, "%s answered in %.3f ms\n", thal_client_address(job->client),
                (double)(thal_now_ns() - start_ns) / THAL_NS_PER_MS);
    thal_status status = print(job, response);
    thal_response_destroy(response);
    return status;
}

static thal_status run(thal_infer_job *job, thal_pb_store *store)
{
    const thal_infer_options *options = job->options;
    THAL_TRY(describe_model(job, store));
    THAL_TRY(thal_infer_gather(job));
    if (!job->picture_count && (options->batch_size > 1 || options->scaling || options->dump_path))
        return thal_fail(THAL_INVALID_ARG,
                         "-b, -s and -p act on pictures that are sent as pixels, and there is "
                         "none; remove them, and give a batch of values as rows: [[1,2],[3,4]]");
    THAL_TRY(choose_outputs(job));
    thal_tensor *given = THAL_ARENA_NEW(&job->arena, thal_tensor, job->input_count + 1);
    if (!given || store->failed)
        return thal_fail_memory();
    do {
        THAL_TRY(job->picture_count ? thal_infer_load_batch(job) : THAL_OK);
        THAL_TRY(send_request(job, given));
    } while (++job->request_number * options->batch_size < job->picture_count);
    return THAL_OK;
}

thal_status thal_infer_run(const thal_infer_options *options)
{
    thal_schema *schema;
    THAL_TRY(thal_schema_create(&schema));
    thal_pb_store store;
    thal_pb_store_init(&store, schema);
    thal_infer_job job = {.options = options};
    thal_status status = run(&job, &store);
    thal_client_destroy(job.client);
    thal_tensors_release(job.inputs, job.input_count);
    thal_arena_deinit(&job.arena);
    thal_pb_store_deinit(&store);
    thal_schema_destroy(schema);
    return status;
}
