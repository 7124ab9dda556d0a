#include "base/checked.h"
#include "base/spelling.h"
#include "cli/commands.h"
#include "os/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int help(char *const *arguments, size_t count);

static const struct command {
    const char *name;
    int (*run)(char *const *arguments, size_t count);
    const char *summary;
} commands[] = {
    {"serve", thal_command_serve, "Serves a model repository, one model's folder or a model file"},
    {"check", thal_command_check, "Loads models without opening a port, and lists every problem"},
    {"infer", thal_command_infer, "Sends a model values, files or pictures, and prints the answer"},
    {"analyze", thal_command_analyze, "Searches for the config under which a model is fastest"},
    {"perf", thal_command_perf, "Measures a model's throughput and latency, as perf_analyzer does"},
    {"backends", thal_command_backends, "Lists the backends, and the runtimes that they would use"},
    {"optimize", thal_command_optimize, "Converts a model to the fastest format that verifies"},
    {"version", thal_command_version, "Prints the version"},
    {"help", help, "Prints this list; `thalassa help COMMAND` lists a command's flags"},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: thalassa COMMAND [ARGUMENT...]\n\nCommands:\n", stream);
    for (size_t i = 0; i < THAL_COUNT(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i].name, commands[i].summary);
}

static int refuse(const char *name)
{
    thal_spelling spelling = {.typed = name};
    for (size_t i = 0; i < THAL_COUNT(commands); i++)
        thal_spelling_offer(&spelling, commands[i].name);
    fprintf(stderr, "thalassa: there is no command '%s'; ", name);
    if (spelling.best)
        fprintf(stderr, "did you mean '%s'?\n", spelling.best);
    else if (name[0] == '-' || thal_path_exists(name))
        fprintf(stderr, "did you mean 'thalassa serve %s'?\n", name);
    else
        fputs("'thalassa help' lists them\n", stderr);
    return EXIT_FAILURE;
}

static int dispatch(const char *name, char *const *arguments, size_t count)
{
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
        name = "help";
    else if (strcmp(name, "--version") == 0)
        name = "version";
    for (size_t i = 0; i < THAL_COUNT(commands); i++) {
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(arguments, count);
    }
    return refuse(name);
}

static int help(char *const *arguments, size_t count)
{
    if (count && arguments[0][0] != '-')
        return dispatch(arguments[0], (char *[]){"--help"}, 1);
    print_usage(stdout);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc > 0 && strcmp(thal_path_basename(argv[0]), "tritonserver") == 0)
        return thal_command_tritonserver(argv + 1, (size_t)argc - 1);
    if (argc > 0 && strcmp(thal_path_basename(argv[0]), "image_client") == 0)
        return thal_command_infer(argv + 1, (size_t)argc - 1);
    if (argc > 0 && strcmp(thal_path_basename(argv[0]), "model-analyzer") == 0)
        return thal_command_analyze(argv + 1, (size_t)argc - 1);
    if (argc > 0 && strcmp(thal_path_basename(argv[0]), "perf_analyzer") == 0)
        return thal_command_perf(argv + 1, (size_t)argc - 1);
    if (argc > 1)
        return dispatch(argv[1], argv + 2, (size_t)argc - 2);
    print_usage(stderr);
    return EXIT_FAILURE;
}
