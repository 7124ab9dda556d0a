/* Floating-point numbers as text, whatever the locale. */
#ifndef THAL_NUMBER_H
#define THAL_NUMBER_H

#include "base/text.h"

/* The shortest text that reads back exactly. Whole values keep a ".0", magnitudes outside
 * [1e-4, 1e16) take an exponent, and the rest are a bare NaN, Infinity or -Infinity. */
void thal_text_add_double(thal_text *text, double value);
void thal_text_add_float(thal_text *text, float value);

/* A finite value rounded to between 1 and 17 significant decimal digits. */
double thal_number_round(double value, int digits);

#endif
