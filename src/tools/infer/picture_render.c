#include "base/checked.h"
#include "request/element.h"
#include "tools/infer/picture.h"

#include <math.h>

/* The two source rows or columns that a target one lies between. */
typedef struct blend {
    size_t low;
    size_t high;
    double weight; /* Of `high`. */
} blend;

bool thal_picture_can_be(thal_datatype datatype, thal_scaling scaling)
{
    bool holds_a_byte = datatype == THAL_TYPE_UINT8 || thal_datatype_size(datatype) > 1;
    return thal_datatype_is_real(datatype) || (holds_a_byte && scaling == THAL_SCALING_NONE);
}

/* Pixels are measured at their centres. */
static blend locate(size_t index, size_t target_size, size_t source_size)
{
    double place = ((double)index + 0.5) * (double)source_size / (double)target_size - 0.5;
    place = fmax(place, 0);
    size_t low = THAL_MIN((size_t)place, source_size - 1);
    return (blend){low, THAL_MIN(low + 1, source_size - 1), place - (double)low};
}

static double sample(const thal_picture *picture, blend row, blend column, size_t channel)
{
    const uint8_t *top = picture->pixels + 4 * row.low * picture->width + channel;
    const uint8_t *bottom = picture->pixels + 4 * row.high * picture->width + channel;
    size_t left = 4 * column.low;
    size_t right = 4 * column.high;
    double upper = top[left] + column.weight * (top[right] - top[left]);
    double lower = bottom[left] + column.weight * (bottom[right] - bottom[left]);
    return upper + row.weight * (lower - upper);
}

/* The weights of ITU-R BT.601. */
static double sample_grey(const thal_picture *picture, blend row, blend column)
{
    return 0.299 * sample(picture, row, column, 0) + 0.587 * sample(picture, row, column, 1) +
           0.114 * sample(picture, row, column, 2);
}

static double scale(const thal_picture_layout *layout, size_t channel, double value)
{
    if (layout->scaling == THAL_SCALING_INCEPTION)
        return value / 127.5 - 1;
    if (layout->scaling == THAL_SCALING_NONE)
        return value;
    if (layout->channels == 1)
        return value - 128;
    return value - (channel == 0 ? 123 : channel == 1 ? 117 : 104);
}

void thal_picture_render(const thal_picture *picture, const thal_picture_layout *layout,
                         char *out_elements)
{
    size_t element_size = thal_datatype_size(layout->datatype);
    size_t area = layout->height * layout->width;
    for (size_t pixel = 0; pixel < area; pixel++) {
        blend row = locate(pixel / layout->width, layout->height, picture->height);
        blend column = locate(pixel % layout->width, layout->width, picture->width);
        for (size_t channel = 0; channel < layout->channels; channel++) {
            double value = layout->channels == 1 ? sample_grey(picture, row, column)
                                                 : sample(picture, row, column, channel);
            size_t index = layout->channels_first ? channel * area + pixel
                                                  : pixel * layout->channels + channel;
            thal_element_set(out_elements + index * element_size, layout->datatype,
                             scale(layout, channel, round(value)));
        }
    }
}
