/* Arithmetic and parsing for numbers that come from outside. Each returns false on overflow. */
#ifndef THAL_CHECKED_H
#define THAL_CHECKED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <strings.h>

#define THAL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define THAL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define THAL_MAX(a, b) ((a) > (b) ? (a) : (b))
#define THAL_CONTAINER(pointer, type, member)                                                      \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

static inline bool thal_size_add(size_t a, size_t b, size_t *out_sum)
{
    return !__builtin_add_overflow(a, b, out_sum);
}

static inline bool thal_size_mul(size_t a, size_t b, size_t *out_product)
{
    return !__builtin_mul_overflow(a, b, out_product);
}

/* a - b, or 0 if that is negative. */
static inline uint64_t thal_minus(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* Accepts one or more decimal digits and nothing else. */
static inline bool thal_parse_u64(const char *text, size_t size, uint64_t *out_value)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i] < '0' || text[i] > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, text[i] - '0', &value))
            return false;
    }
    *out_value = value;
    return size > 0;
}

/* Accepts true, on and 1, or false, off and 0, in any case. */
static inline bool thal_parse_bool(const char *text, bool *out_value)
{
    static const char *const words[] = {"false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < THAL_COUNT(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *out_value = i % 2;
            return true;
        }
    }
    return false;
}

#endif
