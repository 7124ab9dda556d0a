#include "base/base64.h"

#include <stdint.h>

static int value_of(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : (digit == '/' ? 63 : -1);
}

bool thal_base64_decode(const char *text, size_t size, char *out_bytes, size_t *out_size)
{
    uint32_t bits = 0;
    unsigned bit_count = 0;
    bool padded = false;
    *out_size = 0;
    for (size_t i = 0; i < size; i++) {
        padded |= text[i] == '=';
        if (text[i] == '=' || text[i] == '\n' || text[i] == '\r')
            continue;
        int value = value_of(text[i]);
        if (value < 0 || padded)
            return false;
        bits = (bits << 6 | (uint32_t)value) & 0xffff;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            out_bytes[(*out_size)++] = (char)(bits >> bit_count);
        }
    }
    return bit_count < 6;
}
