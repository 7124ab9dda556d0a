/* `thalassa infer` and `image_client`, whose flags are the short ones here. */
#include "tools/infer/infer.h"

#include "base/checked.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/tls_flags.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct infer_flags {
    thal_infer_options infer;
    bool help;
    bool insecure;
    thal_flag_list arguments;
    thal_flag_list headers;
    thal_flag_list shapes;
    thal_flag_list outputs;
} infer_flags;

/* clang-format off */
#define TYPE(...) (&(const thal_flag_type){.kind = __VA_ARGS__})
#define SWITCH TYPE(THAL_FLAG_SWITCH)
#define TEXT(word) TYPE(THAL_FLAG_TEXT, .placeholder = (word))
#define LIST(word) TYPE(THAL_FLAG_LIST, .placeholder = (word))
#define CHOICE(words) TYPE(THAL_FLAG_CHOICE, .placeholder = (words))
#define INTEGER(low, high) TYPE(THAL_FLAG_INTEGER, .placeholder = "N", .min = (low), .max = (high))
#define FLAG(short_name, long_name, value, member, text) \
    {.letter = (short_name), .name = (long_name), .type = (value), .help = (text), \
     .target = THAL_FLAG_TARGET(infer_flags, member)}
#define NEEDLESS(short_name, long_name) \
    {.letter = (short_name), .name = (long_name), .type = SWITCH, .effect = THAL_FLAG_NEEDLESS, \
     .help = "requests go one at a time, and get the same answers"}

static const thal_flag rows[] = {
    {.help = "Request"},
    FLAG('m', "model-name", TEXT("NAME"), infer.model, "The model, in place of the first argument"),
    FLAG('x', "model-version", INTEGER(0, INT64_MAX), infer.version,
         "The version; without it, the server chooses"),
    FLAG(0, "shape", LIST("NAME:DIMS"), shapes,
         "An input's shape, as in INPUT:3,224,224, where the values do not show it"),
    FLAG('o', "output", LIST("NAME"), outputs, "An output to ask for; without it, all"),
    FLAG('c', "classes", INTEGER(1, INT32_MAX), infer.class_count,
         "Asks for the N best classes in place of the scores; for a picture, 1 unless given"),
    {.help = "Pictures"},
    FLAG('s', "scaling", CHOICE("NONE|INCEPTION|VGG"), infer.scaling,
         "Leaves pixels from 0 to 255, maps them to -1 to 1, or subtracts ImageNet's means"),
    FLAG('b', "batch-size", INTEGER(1, INT32_MAX), infer.batch_size,
         "Pictures in each request; 1 unless given"),
    FLAG('p', "preprocessed-file", TEXT("PATH"), infer.dump_path,
         "Saves the first picture's bytes as the model gets them"),
    {.help = "Server"},
    FLAG('u', "url", TEXT("HOST:PORT"), infer.client.url,
         "The server; without it, localhost:8000, or localhost:8001 for gRPC"),
    FLAG('i', "protocol", CHOICE("http|grpc"), infer.client.protocol, "HTTP unless given"),
    FLAG('H', "header", LIST("NAME:VALUE"), headers, "A header for every call"),
    NEEDLESS('a', "async"),
    NEEDLESS(0, "streaming"),
    THAL_TLS_FLAGS(infer_flags, infer.client.tls, insecure),
    {.help = "Printing"},
    FLAG(0, "json", SWITCH, infer.json, "Prints each answer as one line of JSON"),
    FLAG('v', "verbose", SWITCH, infer.verbose,
         "Tells on standard error what is sent and how long it takes"),
    FLAG('h', "help", SWITCH, help, "Prints this list"),
};
/* clang-format on */

static const char usage[] =
    "Usage: thalassa infer MODEL [NAME=]INPUT... [FLAG...]\n\n"
    "Sends a request, with shapes and types from the model's metadata. An INPUT is\n"
    "values, a .json, .npy, JPEG or PNG file, a folder of pictures, or @FILE for a\n"
    "file's bytes. Those without a NAME go to the model's inputs in order.\n"
    "\nExamples:\n"
    "  thalassa infer iris 5.1,3.5,1.4,0.2\n"
    "  thalassa infer bert input_ids=ids.npy attention_mask='[[1,1,0]]' --json\n"
    "  thalassa infer -m resnet -c 3 -s INCEPTION mug.jpg\n"
    "  thalassa infer iris 5.1,3.5,1.4,0.2 -u https://host:8000 --cacert ca.pem\n";

static thal_status run(infer_flags *flags)
{
    thal_infer_options *options = &flags->infer;
    options->inputs = (thal_infer_words){flags->arguments.items, flags->arguments.count};
    if (!options->model && options->inputs.count) {
        options->model = *options->inputs.items++;
        options->inputs.count--;
    }
    if (!options->model || !options->model[0])
        return thal_fail(THAL_INVALID_ARG,
                         "name a model and its input, as in: thalassa infer iris 5.1,3.5,1.4,0.2");
    options->shapes = (thal_infer_words){flags->shapes.items, flags->shapes.count};
    options->outputs = (thal_infer_words){flags->outputs.items, flags->outputs.count};
    options->client.headers = flags->headers.items;
    options->client.header_count = flags->headers.count;
    options->client.use_tls = thal_tls_flags_apply(&options->client.tls, flags->insecure);
    signal(SIGPIPE, SIG_IGN);
    return thal_infer_run(options);
}

/* A list that starts with a negative number looks like a flag. */
static thal_status explain(thal_status status, char *const *arguments, size_t count)
{
    for (size_t i = 0; status && i < count; i++) {
        if (arguments[i][0] != '-' || arguments[i][1] < '0' || arguments[i][1] > '9' ||
            !strstr(thal_status_message(status), "there is no flag"))
            continue;
        thal_status_free(status);
        return thal_fail(THAL_INVALID_ARG, "%s looks like a flag; write '[%s]' for values",
                         arguments[i], arguments[i]);
    }
    return status;
}

int thal_command_infer(char *const *arguments, size_t count)
{
    thal_arena arena = {0};
    infer_flags flags = {.infer = {.version = THAL_LATEST_VERSION, .batch_size = 1}};
    thal_flag_parser parser = {.table = {rows, THAL_COUNT(rows)},
                               .arena = &arena,
                               .options = &flags,
                               .positionals = &flags.arguments};
    thal_status status = explain(thal_flags_parse(&parser, arguments, count), arguments, count);
    if (!status && flags.help) {
        thal_flags_print_help(usage, parser.table);
    } else if (!status) {
        thal_flags_warn(&parser);
        status = run(&flags);
    }
    if (status)
        fprintf(stderr, "thalassa: %s\n", thal_status_message(status));
    int result = status ? EXIT_FAILURE : EXIT_SUCCESS;
    thal_status_free(status);
    thal_arena_deinit(&arena);
    return result;
}
