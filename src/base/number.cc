#include <charconv>
#include <cmath>
#include <cstring>

extern "C" {
#include "base/number.h"
}

namespace
{

constexpr size_t LONGEST_NUMBER = 32;

template <typename Real> void add_real(thal_text *text, Real value)
{
    if (!std::isfinite(value)) {
        thal_text_add(text, std::isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
        return;
    }
    char *start = thal_text_reserve(text, LONGEST_NUMBER);
    if (!start)
        return;
    Real magnitude = std::abs(value);
    bool fixed = magnitude == 0 || (magnitude >= Real(1e-4) && magnitude < Real(1e16));
    auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
    char *end = std::to_chars(start, start + LONGEST_NUMBER, value, format).ptr;
    if (fixed && Real(int64_t(value)) == value) {
        *end++ = '.';
        *end++ = '0';
    }
    text->size += size_t(end - start);
}

} // namespace

void thal_text_add_double(thal_text *text, double value)
{
    add_real(text, value);
}

void thal_text_add_float(thal_text *text, float value)
{
    /* Most clients read a double and then narrow it. For this one float, the shortest text would
     * be rounded twice and land on its neighbour. */
    if (std::abs(value) == 7.038531e-26F)
        add_real(text, double(value));
    else
        add_real(text, value);
}

double thal_number_round(double value, int digits)
{
    char text[LONGEST_NUMBER];
    auto format = std::chars_format::scientific;
    char *end = std::to_chars(text, text + sizeof text, value, format, digits - 1).ptr;
    std::from_chars(text, end, value);
    return value;
}
