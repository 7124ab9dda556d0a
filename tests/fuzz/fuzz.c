#include "fuzz.h"

#include "base/utf8.h"

#include <sanitizer/common_interface_defs.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size)
        fuzz_parsers[data[0] % fuzz_parser_count]((thal_view){(const char *)data + 1, size - 1});
    return 0;
}

void fuzz_fail(const char *file, int line, const char *format, ...)
{
    thal_text text = {0};
    thal_text_printf(&text, "PROPERTY FAILED at %s:%d: ", file, line);
    va_list arguments;
    va_start(arguments, format);
    thal_text_vprintf(&text, format, arguments);
    va_end(arguments);
    /* This gets out even when standard error is closed to silence the log. */
    __sanitizer_report_error_summary(thal_text_string(&text));
    abort();
}

static const char *printable(thal_text bytes, thal_text *out_text)
{
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned char byte = (unsigned char)bytes.data[i];
        thal_text_printf(out_text, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    }
    return thal_text_string(out_text);
}

void fuzz_require_same(const char *file, int line, thal_text a, thal_text b)
{
    REQUIRE(!a.failed && !b.failed);
    if (!thal_view_equal(fuzz_view(&a), fuzz_view(&b)))
        fuzz_fail(file, line, "these differ:\n%s\n%s", printable(a, &(thal_text){0}),
                  printable(b, &(thal_text){0}));
    thal_text_deinit(&a);
    thal_text_deinit(&b);
}

bool fuzz_note(thal_text *transcript, thal_status status)
{
    if (!status)
        return true;
    const char *message = thal_status_message(status);
    size_t size = strlen(message);
    REQUIRE(thal_utf8_valid_prefix(message, size) == size);
    if (transcript)
        fuzz_add_string(transcript, message);
    thal_status_free(status);
    return false;
}

bool fuzz_accepted(thal_status status)
{
    return fuzz_note(NULL, status);
}

const thal_schema *fuzz_schema(void)
{
    static thal_schema *schema;
    if (!schema)
        REQUIRE_OK(thal_schema_create(&schema));
    return schema;
}

thal_view fuzz_take(thal_view *input, size_t size)
{
    thal_view front = {input->data, THAL_MIN(size, input->size)};
    *input = (thal_view){input->data + front.size, input->size - front.size};
    return front;
}

uint8_t fuzz_take_byte(thal_view *input)
{
    return input->size ? (uint8_t)*fuzz_take(input, 1).data : 0;
}

thal_view fuzz_take_part(thal_view *input)
{
    thal_view part = fuzz_take(input, strnlen(input->data, input->size));
    fuzz_take(input, 1);
    return part;
}

thal_buffer *fuzz_buffer(thal_view bytes, size_t padding, char filler)
{
    thal_buffer *buffer = thal_buffer_create(bytes.size + padding);
    REQUIRE(buffer);
    memcpy(buffer->bytes, bytes.data, bytes.size);
    memset(buffer->bytes + bytes.size, filler, padding);
    return buffer;
}

bool fuzz_next_piece(fuzz_splitter *splitter, thal_view *out_piece)
{
    free(splitter->piece);
    splitter->piece = NULL;
    if (!splitter->rest.size)
        return false;
    size_t size = SIZE_MAX;
    if (splitter->state) {
        splitter->state = splitter->state * 1664525 + 1013904223;
        size = 1 + ((splitter->state >> 26) >> (splitter->state >> 20 & 7)); /* Often 1; to 64. */
    }
    thal_view piece = fuzz_take(&splitter->rest, size);
    REQUIRE(splitter->piece = malloc(piece.size));
    *out_piece = (thal_view){memcpy(splitter->piece, piece.data, piece.size), piece.size};
    return true;
}

void fuzz_add_bytes(thal_text *transcript, const void *bytes, size_t size)
{
    thal_text_add(transcript, " ");
    thal_text_add_u64(transcript, size);
    thal_text_add(transcript, ":");
    thal_text_append(transcript, bytes, size);
}

void fuzz_add_string(thal_text *transcript, const char *string)
{
    if (string)
        fuzz_add_bytes(transcript, string, strlen(string));
    else
        thal_text_add(transcript, " none");
}

void fuzz_add_tensors(thal_text *transcript, const thal_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fuzz_add_string(transcript, tensors[i].name);
        fuzz_add_string(transcript, thal_datatype_name(tensors[i].datatype));
        fuzz_add_bytes(transcript, tensors[i].shape, tensors[i].rank * sizeof(int64_t));
        fuzz_add_bytes(transcript, tensors[i].data, tensors[i].size);
    }
}

void fuzz_add_parameters(thal_text *transcript, const thal_parameter *parameters, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const thal_parameter *parameter = &parameters[i];
        fuzz_add_string(transcript, parameter->name);
        thal_text_add_u64(transcript, parameter->kind);
        if (parameter->kind == THAL_PARAMETER_STRING)
            fuzz_add_string(transcript, parameter->as.string);
        else
            fuzz_add_bytes(transcript, &parameter->as,
                           parameter->kind == THAL_PARAMETER_BOOL ? 1 : sizeof(uint64_t));
    }
}
