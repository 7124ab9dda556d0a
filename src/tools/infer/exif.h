/* Cameras store a picture as the sensor saw it, and note in EXIF how to turn it upright. */
#ifndef THAL_INFER_EXIF_H
#define THAL_INFER_EXIF_H

#include <stddef.h>
#include <stdint.h>

/* A JPEG's Orientation tag, from 1 to 8. It is 1, upright, if the tag is absent or damaged. */
unsigned thal_exif_orientation(const uint8_t *jpeg, size_t size);

#endif
