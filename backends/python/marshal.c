#include "marshal.h"

#include "base/utf8.h"

enum {
    DIGIT_BITS = 15,
    MOST_DIGITS = 5, /* Of a 64-bit number. */
    LONGEST_ARRAY = 1 << 20,
};

static void put_head(thal_text *out, char type, int32_t number)
{
    char head[1 + sizeof number] = {type};
    memcpy(head + 1, &number, sizeof number);
    thal_text_append(out, head, sizeof head);
}

static void put_sized(thal_text *out, char type, size_t size)
{
    if (size > INT32_MAX)
        out->failed = true;
    put_head(out, type, (int32_t)size);
}

void marshal_none(thal_text *out)
{
    thal_text_add(out, "N");
}

void marshal_bool(thal_text *out, bool value)
{
    thal_text_add(out, value ? "T" : "F");
}

static void put_long(thal_text *out, uint64_t magnitude, bool negative)
{
    uint16_t digits[MOST_DIGITS];
    int32_t count = 0;
    for (; magnitude; magnitude >>= DIGIT_BITS)
        digits[count++] = magnitude & ((1U << DIGIT_BITS) - 1);
    put_head(out, 'l', negative ? -count : count);
    thal_text_append(out, digits, (size_t)count * sizeof *digits);
}

void marshal_uint(thal_text *out, uint64_t value)
{
    if (value <= INT32_MAX)
        put_head(out, 'i', (int32_t)value);
    else
        put_long(out, value, false);
}

void marshal_int(thal_text *out, int64_t value)
{
    if (value >= 0)
        marshal_uint(out, (uint64_t)value);
    else
        put_long(out, -(uint64_t)value, true);
}

void marshal_double(thal_text *out, double value)
{
    thal_text_add(out, "g");
    thal_text_append(out, &value, sizeof value);
}

void marshal_bytes(thal_text *out, const void *bytes, size_t size)
{
    put_sized(out, 's', size);
    thal_text_append(out, bytes, size);
}

void marshal_string(thal_text *out, const char *string)
{
    if (!string) {
        marshal_none(out);
        return;
    }
    size_t size = strlen(string);
    put_sized(out, 'u', size);
    thal_text_append(out, string, size);
    /* Python would refuse the whole message, and with it other clients' requests. */
    if (!out->failed)
        thal_utf8_repair(out->data + out->size - size, size);
}

void marshal_tuple(thal_text *out, size_t count)
{
    put_sized(out, '(', count);
}

marshal_kind marshal_peek(const marshal_reader *in)
{
    switch (in->failed || in->next == in->end ? 0 : *in->next) {
    case 'N':
        return MARSHAL_NONE;
    case 'T':
    case 'F':
        return MARSHAL_BOOL;
    case 'i':
    case 'l':
        return MARSHAL_INT;
    case 'g':
        return MARSHAL_DOUBLE;
    case 's':
        return MARSHAL_BYTES;
    case 'u':
        return MARSHAL_STRING;
    case '(':
    case '[':
        return MARSHAL_SEQUENCE;
    default:
        return MARSHAL_OTHER;
    }
}

/* The type byte, or 0 if the next value is of another kind. */
static char take_type(marshal_reader *in, marshal_kind kind)
{
    in->failed = marshal_peek(in) != kind;
    return in->failed ? '\0' : *in->next++;
}

static void take(marshal_reader *in, void *out_value, size_t size)
{
    in->failed |= size > (size_t)(in->end - in->next);
    if (in->failed) {
        memset(out_value, 0, size);
        return;
    }
    memcpy(out_value, in->next, size);
    in->next += size;
}

static size_t take_size(marshal_reader *in, marshal_kind kind)
{
    uint32_t size;
    take_type(in, kind);
    take(in, &size, sizeof size);
    in->failed |= size > (size_t)(in->end - in->next);
    return in->failed ? 0 : size;
}

bool marshal_skip_none(marshal_reader *in)
{
    return marshal_peek(in) == MARSHAL_NONE && take_type(in, MARSHAL_NONE);
}

bool marshal_read_bool(marshal_reader *in)
{
    return take_type(in, MARSHAL_BOOL) == 'T';
}

uint64_t marshal_read_wide(marshal_reader *in, bool *out_negative)
{
    char type = take_type(in, MARSHAL_INT);
    int32_t number;
    take(in, &number, sizeof number);
    *out_negative = number < 0;
    if (type != 'l')
        return (uint64_t)(int64_t)number;

    in->failed |= number > MOST_DIGITS || number < -MOST_DIGITS;
    uint64_t magnitude = 0;
    for (int i = 0; !in->failed && i < (number < 0 ? -number : number); i++) {
        uint16_t digit;
        uint64_t part;
        take(in, &digit, sizeof digit);
        in->failed |= __builtin_mul_overflow(digit, UINT64_C(1) << (i * DIGIT_BITS), &part);
        magnitude |= part;
    }
    in->failed |= number < 0 && magnitude > (uint64_t)INT64_MAX + 1;
    if (in->failed)
        return 0;
    return number < 0 ? -magnitude : magnitude;
}

uint64_t marshal_read_uint(marshal_reader *in)
{
    bool negative;
    uint64_t value = marshal_read_wide(in, &negative);
    in->failed |= negative;
    return in->failed ? 0 : value;
}

int64_t marshal_read_int(marshal_reader *in)
{
    bool negative;
    uint64_t value = marshal_read_wide(in, &negative);
    in->failed |= !negative && value > INT64_MAX;
    return in->failed ? 0 : (int64_t)value;
}

double marshal_read_double(marshal_reader *in)
{
    double value;
    take_type(in, MARSHAL_DOUBLE);
    take(in, &value, sizeof value);
    return value;
}

static const char *take_sized(marshal_reader *in, marshal_kind kind, size_t *out_size)
{
    *out_size = take_size(in, kind);
    in->next += *out_size;
    return in->next - *out_size;
}

const char *marshal_read_bytes(marshal_reader *in, size_t *out_size)
{
    return take_sized(in, MARSHAL_BYTES, out_size);
}

const char *marshal_read_string(marshal_reader *in)
{
    size_t size;
    const char *bytes = take_sized(in, MARSHAL_STRING, &size);
    char *copy = thal_arena_copy(in->arena, bytes, size);
    in->failed |= !copy;
    if (!copy)
        return "";
    thal_utf8_repair(copy, size);
    return copy;
}

size_t marshal_read_count(marshal_reader *in)
{
    return take_size(in, MARSHAL_SEQUENCE);
}

void marshal_expect(marshal_reader *in, size_t count)
{
    size_t actual = marshal_read_count(in);
    in->failed |= actual != count;
}

void *marshal_read_array(marshal_reader *in, size_t size, size_t *out_count)
{
    size_t count = marshal_read_count(in);
    void *items = count <= LONGEST_ARRAY ? thal_arena_alloc(in->arena, count, size) : NULL;
    in->failed |= !items;
    *out_count = items ? count : 0;
    return items;
}
