/* The bridge to simdjson's On-Demand parser. It only notes that a document is broken:
 * syntax.c then finds out where and why. */

/* Its debugging aids forbid looking at one array element twice, which read_run relies on. */
#define SIMDJSON_DEVELOPMENT_CHECKS 0
#define SIMDJSON_EXCEPTIONS 0
#include <simdjson.h>

#include <cfloat>
#include <charconv>
#include <cmath>
#include <memory>

extern "C" {
#include "json/cursor.h"
#include "json/decimal.h"
#include "json/memory.h"
#include "json/syntax.h"
}

namespace ondemand = simdjson::ondemand;

static_assert(THAL_JSON_PADDING >= simdjson::SIMDJSON_PADDING);
static_assert(THAL_JSON_PADDING >= THAL_DECIMAL_REACH);

namespace
{

/* An open array or object. */
struct Level {
    ondemand::array_iterator element;
    ondemand::object_iterator member;
    bool is_object;
    bool taken; /* The iterator rests on an item that has been handed out. */
};

} // namespace

struct thal_json_cursor {
    ondemand::parser parser;
    ondemand::document document;
    ondemand::array newest_array;
    std::string_view text;
    const char *position; /* The start of a value that has been reached. */
    thal_json_limits limits;
    size_t charged;
    bool broken;
    bool too_deep; /* Why it is broken. */
    size_t depth;
    Level levels[THAL_JSON_CURSOR_DEPTH];
};

namespace
{

/* A parser holds about six times its largest document. So each thread keeps only a small one for
 * reuse, and larger ones count in the budget. */
constexpr size_t LARGEST_KEPT_PARSER = 1 << 20;

/* Freed when the thread ends. */
std::unique_ptr<thal_json_cursor> &cached_cursor()
{
    thread_local std::unique_ptr<thal_json_cursor> cached;
    return cached;
}

void recycle(thal_json_cursor *cursor)
{
    thal_budget *budget = cursor->limits.budget;
    size_t charged = cursor->charged;
    if (cursor->parser.capacity() <= LARGEST_KEPT_PARSER)
        cached_cursor().reset(cursor);
    else
        delete cursor;
    if (charged)
        thal_json_memory_refund(budget, charged);
}

bool give_up(thal_json_cursor *cursor)
{
    cursor->broken = true;
    return false;
}

std::string_view token_of(ondemand::value &value)
{
    std::string_view token = value.raw_json_token();
    return token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
}

bool enter(thal_json_cursor *cursor, ondemand::value &value, bool is_object)
{
    if (cursor->depth == cursor->limits.depth) {
        cursor->too_deep = true;
        return false;
    }
    Level &level = cursor->levels[cursor->depth++];
    level.is_object = is_object;
    level.taken = false;
    if (is_object)
        return !value.get_object().begin().get(level.member);
    return !value.get_array().get(cursor->newest_array) &&
           !cursor->newest_array.begin().get(level.element);
}

bool read_number(ondemand::value &value, thal_json *out)
{
    out->kind = THAL_JSON_INT;
    if (!value.get_int64().get(out->as.integer))
        return true;
    out->kind = THAL_JSON_UINT;
    if (!value.get_uint64().get(out->as.unsigned_integer))
        return true;
    out->kind = THAL_JSON_DOUBLE;
    if (!value.get_double().get(out->as.real))
        return true;
    std::string_view token = token_of(value);
    out->as.real = token == "NaN" ? NAN : token == "Infinity" ? INFINITY : -INFINITY;
    return token == "NaN" || token == "Infinity" || token == "-Infinity";
}

bool read_value(thal_json_cursor *cursor, ondemand::value &value, thal_json *out)
{
    std::string_view string;
    cursor->position = value.raw_json_token().data();
    /* A document that stops early ends in a token that lies in the padding. */
    if (cursor->position >= cursor->text.end())
        return false;
    switch (*cursor->position) {
    case '{':
        out->kind = THAL_JSON_OBJECT;
        return enter(cursor, value, true);
    case '[':
        out->kind = THAL_JSON_ARRAY;
        return enter(cursor, value, false);
    case '"':
        out->kind = THAL_JSON_STRING;
        if (value.get_string().get(string))
            return false;
        out->as.string = string.data();
        out->size = string.size();
        return true;
    case 't':
    case 'f':
        out->kind = THAL_JSON_BOOL;
        out->as.boolean = *cursor->position == 't';
        return token_of(value) == (out->as.boolean ? "true" : "false");
    case 'n':
        out->kind = THAL_JSON_NULL;
        return token_of(value) == "null";
    default:
        return read_number(value, out);
    }
}

bool enter_root(thal_json_cursor *cursor, thal_json *out)
{
    ondemand::value root;
    return !cursor->document.get_value().get(root) && read_value(cursor, root, out) &&
           cursor->depth == 1;
}

/* Whether the iterator rests on an item, once it has moved past any that was taken. */
template <typename Iterator> bool advance(Iterator &iterator, bool &taken)
{
    if (taken)
        ++iterator;
    taken = false;
    return iterator != Iterator();
}

bool read_plain(ondemand::value &value, int64_t &out)
{
    return !value.get_int64().get(out);
}

bool read_plain(ondemand::value &value, double &out)
{
    return !value.get_double().get(out);
}

bool read_plain(ondemand::value &value, float &out)
{
    if (thal_decimal_to_float(&value.raw_json_token().front(), &out))
        return true;
    double wide;
    if (value.get_double().get(wide))
        return false;
    out = float(wide);
    /* Rounding twice errs only when the double is halfway between two floats: its 29 extra bits
     * show that, except among subnormals. */
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    if ((bits & 0x1fffffff) == 0x10000000 || (std::abs(wide) < FLT_MIN && wide != 0)) {
        std::string_view token = value.raw_json_token();
        std::from_chars(token.data(), token.data() + token.size(), out);
    }
    return true;
}

template <typename Number> size_t read_run(thal_json_cursor *cursor, Number *out, size_t capacity)
{
    if (cursor->broken || cursor->depth == 0 || cursor->levels[cursor->depth - 1].is_object)
        return 0;
    Level &level = cursor->levels[cursor->depth - 1];
    ondemand::array_iterator element = level.element;
    bool taken = level.taken;
    size_t count = 0;
    for (; count < capacity && advance(element, taken); count++, taken = true) {
        ondemand::value value;
        if ((*element).get(value)) {
            give_up(cursor);
            break;
        }
        if (!read_plain(value, out[count]))
            break;
    }
    level.taken = taken;
    return count;
}

} // namespace

thal_status thal_json_open(const char *text, size_t size, thal_json_cursor **out_cursor,
                           thal_json *out_root)
{
    static const thal_json_limits limits = {0, "flatten it", nullptr};
    return thal_json_open_within(&limits, text, size, out_cursor, out_root);
}

thal_status thal_json_open_within(const thal_json_limits *limits, const char *text, size_t size,
                                  thal_json_cursor **out_cursor, thal_json *out_root)
{
    *out_cursor = nullptr;
    *out_root = {};
    thal_json_cursor *cursor = cached_cursor().release();
    if (!cursor && !(cursor = new (std::nothrow) thal_json_cursor))
        return thal_fail_memory();
    cursor->text = {text, size};
    cursor->limits = *limits;
    if (!limits->depth || limits->depth > THAL_JSON_CURSOR_DEPTH)
        cursor->limits.depth = THAL_JSON_CURSOR_DEPTH;
    cursor->broken = cursor->too_deep = false;
    cursor->depth = cursor->charged = 0;
    if (size > LARGEST_KEPT_PARSER && limits->budget) {
        if (thal_status status =
                thal_json_memory_charge(limits->budget, text, size, &cursor->charged)) {
            recycle(cursor);
            return status;
        }
    }

    auto error = cursor->parser.iterate(text, size, size + THAL_JSON_PADDING).get(cursor->document);
    if (!error && enter_root(cursor, out_root)) {
        *out_cursor = cursor;
        return THAL_OK;
    }
    recycle(cursor);
    if (error == simdjson::MEMALLOC)
        return thal_fail_memory();
    if (error == simdjson::CAPACITY)
        return thal_fail(THAL_INVALID_ARG, "JSON is limited to 4 GiB, but %zu bytes came", size);
    THAL_TRY(thal_json_check_syntax(text, size));
    return thal_fail(THAL_INVALID_ARG, "expected a JSON object or array, but got a single value");
}

thal_status thal_json_close(thal_json_cursor *cursor, thal_status status)
{
    bool broken = cursor->broken || (!status && !cursor->document.at_end());
    std::string_view text = cursor->text;
    if (cursor->too_deep) {
        thal_status_free(status);
        status = thal_fail(THAL_INVALID_ARG, "the JSON is nested too deeply, past %zu levels; %s",
                           cursor->limits.depth, cursor->limits.depth_advice);
        recycle(cursor);
        return status;
    }
    recycle(cursor);
    if (!broken && (!status || thal_status_code(status) != THAL_INVALID_ARG))
        return status;
    thal_status cause = thal_json_check_syntax(text.data(), text.size());
    if (!cause && !broken)
        return status;
    thal_status_free(status);
    return cause ? cause : thal_fail(THAL_INVALID_ARG, "invalid JSON");
}

bool thal_json_next(thal_json_cursor *cursor, thal_json *out_value)
{
    *out_value = {};
    if (cursor->broken || cursor->depth == 0)
        return false;
    Level &level = cursor->levels[cursor->depth - 1];
    if (level.is_object ? !advance(level.member, level.taken)
                        : !advance(level.element, level.taken)) {
        cursor->depth--;
        return false;
    }
    level.taken = true;
    ondemand::value value;
    if (level.is_object) {
        ondemand::field field;
        std::string_view key;
        if ((*level.member).get(field) || field.unescaped_key().get(key))
            return give_up(cursor);
        out_value->key = key.data();
        out_value->key_size = key.size();
        value = field.value();
    } else if ((*level.element).get(value)) {
        return give_up(cursor);
    }
    return read_value(cursor, value, out_value) || give_up(cursor);
}

void thal_json_skip(thal_json_cursor *cursor, const thal_json *value)
{
    if (value->kind != THAL_JSON_ARRAY && value->kind != THAL_JSON_OBJECT)
        return;
    thal_json item;
    for (size_t depth = cursor->depth; !cursor->broken && cursor->depth >= depth;)
        thal_json_next(cursor, &item);
}

void thal_json_jump(thal_json_cursor *cursor)
{
    if (cursor->newest_array.raw_json().error())
        give_up(cursor);
    cursor->depth--;
}

void thal_json_rewind(thal_json_cursor *cursor)
{
    thal_json root;
    cursor->broken = cursor->broken || !cursor->document.at_end();
    if (cursor->broken)
        return;
    cursor->document.rewind();
    cursor->broken = !enter_root(cursor, &root);
}

size_t thal_json_read_floats(thal_json_cursor *cursor, float *out_values, size_t capacity)
{
    return read_run(cursor, out_values, capacity);
}

size_t thal_json_read_doubles(thal_json_cursor *cursor, double *out_values, size_t capacity)
{
    return read_run(cursor, out_values, capacity);
}

size_t thal_json_read_integers(thal_json_cursor *cursor, int64_t *out_values, size_t capacity)
{
    return read_run(cursor, out_values, capacity);
}

size_t thal_json_remaining(const thal_json_cursor *cursor)
{
    return size_t(cursor->text.end() - cursor->position);
}
