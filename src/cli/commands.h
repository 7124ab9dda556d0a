/* The subcommands. Each takes the arguments after its name and returns the exit status. */
#ifndef THAL_COMMANDS_H
#define THAL_COMMANDS_H

#include <stddef.h>

int thal_command_serve(char *const *arguments, size_t count);
/* `serve` with Triton's defaults and exit statuses. */
int thal_command_tritonserver(char *const *arguments, size_t count);
int thal_command_check(char *const *arguments, size_t count);
int thal_command_infer(char *const *arguments, size_t count);
int thal_command_perf(char *const *arguments, size_t count);
int thal_command_backends(char *const *arguments, size_t count);
int thal_command_optimize(char *const *arguments, size_t count);
int thal_command_version(char *const *arguments, size_t count);
int thal_command_analyze(char *const *arguments, size_t count);

#endif
