/* JPEG and PNG files as pixels, and pixels as a model's input. */
#ifndef THAL_INFER_PICTURE_H
#define THAL_INFER_PICTURE_H

#include "request/tensor.h"

/* Bounds what a small file can make us allocate. */
#define THAL_PICTURE_MOST_PIXELS ((uint64_t)1 << 28)

/* Rows from the top, each pixel four bytes: red, green, blue and one that is not used. */
typedef struct thal_picture {
    const uint8_t *pixels;
    size_t width;
    size_t height;
} thal_picture;

/* Tells the format by the bytes, and opens its library, which stays open. The pixels live in
 * `arena`. */
THAL_MUST_USE thal_status thal_picture_decode(thal_arena *arena, const char *bytes, size_t size,
                                              thal_picture *out_picture);

/* In the order of the words of --scaling. */
typedef enum thal_scaling {
    THAL_SCALING_NONE,
    THAL_SCALING_INCEPTION,
    THAL_SCALING_VGG,
} thal_scaling;

/* What a model wants to see. */
typedef struct thal_picture_layout {
    thal_datatype datatype; /* One that thal_picture_can_be allows. */
    thal_scaling scaling;
    bool channels_first;
    size_t channels; /* 1 or 3. */
    size_t height;
    size_t width;
} thal_picture_layout;

/* Whether the datatype can hold pixels that are scaled in that way. */
bool thal_picture_can_be(thal_datatype datatype, thal_scaling scaling);

/* Stretches the picture, bilinearly and without smoothing, and writes channels x height x width
 * elements. Pure. */
void thal_picture_render(const thal_picture *picture, const thal_picture_layout *layout,
                         char *out_elements);

#endif
