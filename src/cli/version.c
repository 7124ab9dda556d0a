#include "cli/commands.h"

#include <stdio.h>
#include <stdlib.h>

int thal_command_version(char *const *arguments, size_t count)
{
    (void)arguments;
    (void)count;
    puts("thalassa " THAL_VERSION);
    return EXIT_SUCCESS;
}
