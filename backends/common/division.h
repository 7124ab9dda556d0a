/* Keeps an integer division that traps inside a framework from ending the process. Each plug-in
 * that compiles division.c has a guard of its own, for one library. */
#ifndef THAL_DIVISION_H
#define THAL_DIVISION_H

/* Guards the library that holds `function`. Later calls do nothing. */
void thal_division_guard(void *function);

typedef enum thal_division {
    THAL_DIVISION_CLEAN,
    THAL_DIVISION_TRAPPED,
    THAL_DIVISION_SUSPECT, /* One trapped on a shared thread, perhaps for another run. */
} thal_division;

/* Around one run, on its thread. */
void thal_division_begin(void);
thal_division thal_division_end(void);

#endif
