/* Turns InferTensorContents into a tensor's bytes. The values are walked twice: to count them, so
 * that memory is taken only for what was really sent, and to store them. */
#include "api/grpc/codec.h"

#include "api/grpc/fields.h"
#include "base/checked.h"
#include "proto/wire.h"

#include <inttypes.h>

static const char *const field_names[] = {
    [THAL_FIELD_BOOL_CONTENTS] = "bool_contents",
    [THAL_FIELD_INT_CONTENTS] = "int_contents",
    [THAL_FIELD_INT64_CONTENTS] = "int64_contents",
    [THAL_FIELD_UINT_CONTENTS] = "uint_contents",
    [THAL_FIELD_UINT64_CONTENTS] = "uint64_contents",
    [THAL_FIELD_FP32_CONTENTS] = "fp32_contents",
    [THAL_FIELD_FP64_CONTENTS] = "fp64_contents",
    [THAL_FIELD_BYTES_CONTENTS] = "bytes_contents",
};

typedef struct layout {
    uint32_t tag; /* Of a value that is not packed. 0 if the datatype has no field. */
    int64_t min;  /* Both 0 unless the datatype is narrower than its field. */
    int64_t max;
} layout;

static const layout layouts[THAL_TYPE_BF16 + 1] = {
    [THAL_TYPE_BOOL] = {THAL_WIRE_VARINT(THAL_FIELD_BOOL_CONTENTS), 0, 0},
    [THAL_TYPE_UINT8] = {THAL_WIRE_VARINT(THAL_FIELD_UINT_CONTENTS), 0, UINT8_MAX},
    [THAL_TYPE_UINT16] = {THAL_WIRE_VARINT(THAL_FIELD_UINT_CONTENTS), 0, UINT16_MAX},
    [THAL_TYPE_UINT32] = {THAL_WIRE_VARINT(THAL_FIELD_UINT_CONTENTS), 0, 0},
    [THAL_TYPE_UINT64] = {THAL_WIRE_VARINT(THAL_FIELD_UINT64_CONTENTS), 0, 0},
    [THAL_TYPE_INT8] = {THAL_WIRE_VARINT(THAL_FIELD_INT_CONTENTS), INT8_MIN, INT8_MAX},
    [THAL_TYPE_INT16] = {THAL_WIRE_VARINT(THAL_FIELD_INT_CONTENTS), INT16_MIN, INT16_MAX},
    [THAL_TYPE_INT32] = {THAL_WIRE_VARINT(THAL_FIELD_INT_CONTENTS), 0, 0},
    [THAL_TYPE_INT64] = {THAL_WIRE_VARINT(THAL_FIELD_INT64_CONTENTS), 0, 0},
    [THAL_TYPE_FP32] = {THAL_WIRE_FIXED32(THAL_FIELD_FP32_CONTENTS), 0, 0},
    [THAL_TYPE_FP64] = {THAL_WIRE_FIXED64(THAL_FIELD_FP64_CONTENTS), 0, 0},
    [THAL_TYPE_BYTES] = {THAL_WIRE_BYTES(THAL_FIELD_BYTES_CONTENTS), 0, 0},
};

typedef struct walk {
    const thal_tensor *input;
    const layout *layout;
    size_t element_size;
    char *data; /* NULL while counting. */
    size_t count;
    size_t size;
} walk;

static thal_status fail_malformed(const walk *self)
{
    return thal_fail(THAL_INVALID_ARG, "input '%s': its contents are not valid InferTensorContents",
                     self->input->name);
}

static const char *place_of_values(const walk *self)
{
    return self->layout->tag ? field_names[self->layout->tag >> 3] : "raw_input_contents";
}

static void store(walk *self, const void *bytes, size_t size)
{
    if (self->data)
        memcpy(self->data + self->size, bytes, size);
    self->size += size;
}

static thal_status check_range(const walk *self, uint64_t bits)
{
    const layout *range = self->layout;
    int64_t value = range->min < 0 ? (int64_t)(int32_t)bits : (int64_t)(uint32_t)bits;
    if (value >= range->min && value <= range->max)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s': element %zu is %" PRId64 ", but %s holds %" PRId64 " to %" PRId64,
                     self->input->name, self->count, value,
                     thal_datatype_name(self->input->datatype), range->min, range->max);
}

static thal_status walk_varints(walk *self, thal_view run)
{
    for (uint64_t bits; thal_wire_take_varint(&run, &bits); self->count++) {
        if (self->layout->max)
            THAL_TRY(check_range(self, bits));
        if (self->input->datatype == THAL_TYPE_BOOL)
            bits = bits != 0;
        store(self, &bits, self->element_size); /* Tensors are little-endian, like the host. */
    }
    return run.size ? fail_malformed(self) : THAL_OK;
}

/* A run is one value, or any number of packed ones. */
static thal_status walk_run(walk *self, thal_view run)
{
    if ((self->layout->tag & 7) == THAL_WIRE_VARINT(0))
        return walk_varints(self, run);
    if (self->input->datatype == THAL_TYPE_BYTES) {
        uint32_t length = (uint32_t)run.size;
        store(self, &length, sizeof length);
        self->count++;
    } else if (run.size % self->element_size == 0) {
        self->count += run.size / self->element_size;
    } else {
        return fail_malformed(self);
    }
    store(self, run.data, run.size);
    return THAL_OK;
}

static thal_status walk_contents(walk *self, thal_view message)
{
    uint32_t tag = self->layout->tag;
    thal_wire_reader reader = {.rest = message};
    while (thal_wire_next(&reader)) {
        uint32_t field = reader.tag >> 3;
        if (reader.tag == tag || reader.tag == THAL_WIRE_BYTES(tag >> 3))
            THAL_TRY(walk_run(self, reader.bytes));
        else if (field != tag >> 3 && field < THAL_COUNT(field_names))
            return thal_fail(THAL_INVALID_ARG,
                             "input '%s' has values in %s, but those of datatype %s belong in %s",
                             self->input->name, field_names[field],
                             thal_datatype_name(self->input->datatype), place_of_values(self));
    }
    return reader.malformed ? fail_malformed(self) : THAL_OK;
}

static thal_status walk_input(walk *self, thal_view message)
{
    self->count = self->size = 0;
    for (thal_wire_reader reader = {.rest = message}; thal_wire_next(&reader);) {
        if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_TENSOR_CONTENTS))
            THAL_TRY(walk_contents(self, reader.bytes));
    }
    return THAL_OK;
}

thal_status thal_grpc_decode_contents(thal_view input_message, thal_budget *budget,
                                      thal_tensor *input)
{
    walk self = {.input = input,
                 .layout = &layouts[input->datatype],
                 .element_size = thal_datatype_size(input->datatype)};
    size_t expected;
    if (!thal_shape_count(input->shape, input->rank, &expected))
        return thal_tensor_check(input, "input");
    THAL_TRY(walk_input(&self, input_message));
    if (self.count != expected)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has %zu elements in %s, but shape %s needs %zu", input->name,
                         self.count, place_of_values(&self),
                         thal_shape_text(input->shape, input->rank).text, expected);
    THAL_TRY(thal_buffer_create_charged(budget, self.size, &input->buffer));
    input->data = self.data = input->buffer->bytes;
    input->size = self.size;
    return walk_input(&self, input_message);
}
