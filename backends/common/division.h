/* Keeps an integer division that traps inside a framework from ending the process. Each plug-in
 * that compiles division.c has a guard of its own, for one library. */
#ifndef THAL_DIVISION_H
#define THAL_DIVISION_H

#include <stdbool.h>

/* Guards the library that holds `function`. False if resources are short. Not thread-safe; once it
 * has succeeded, later calls do nothing. */
bool thal_division_guard(void *function);

/* Calls `attempt`, and returns false if a division of its own trapped; its results are then wrong.
 * While other runs trap, this may block and call it again, so each call must first discard the
 * results of the one before. All of the library's computing must go through here. */
bool thal_division_run(void (*attempt)(void *context), void *context);

/* The same for an attempt that uses no other thread. It calls it once, and never blocks. */
bool thal_division_run_alone(void (*attempt)(void *context), void *context);

#endif
