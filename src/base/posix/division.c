#include "base/os.h"

/* POSIX gives a signal handler no way to step over an instruction. */
void thal_os_survive_divisions(void *function, void (*on_trap)(void))
{
    (void)function;
    (void)on_trap;
}
