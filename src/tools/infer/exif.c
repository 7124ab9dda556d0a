#include "tools/infer/exif.h"

#include <stdbool.h>
#include <string.h>

enum {
    MARKER_APP1 = 0xE1,
    MARKER_START_OF_SCAN = 0xDA,
    TAG_ORIENTATION = 0x0112,
    TIFF_HEADER_SIZE = 8,
    ENTRY_SIZE = 12,
};

static size_t read_number(const uint8_t *bytes, size_t size, bool is_big_endian)
{
    size_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[is_big_endian ? i : size - 1 - i];
    return value;
}

/* EXIF data is a TIFF file, whose first directory has the tag. */
static unsigned read_tiff(const uint8_t *tiff, size_t size)
{
    bool is_big_endian = tiff[0] == 'M';
    size_t at = read_number(tiff + 4, 4, is_big_endian);
    if (at > size - 2)
        return 1;
    size_t count = read_number(tiff + at, 2, is_big_endian);
    for (at += 2; count && size - at >= ENTRY_SIZE; count--, at += ENTRY_SIZE) {
        size_t value = read_number(tiff + at + 8, 2, is_big_endian);
        if (read_number(tiff + at, 2, is_big_endian) == TAG_ORIENTATION && value >= 1 && value <= 8)
            return (unsigned)value;
    }
    return 1;
}

unsigned thal_exif_orientation(const uint8_t *jpeg, size_t size)
{
    static const char signature[] = "Exif\0";
    const size_t skipped = 2 + sizeof signature; /* The segment's length, then the signature. */
    for (size_t at = 2;
         at + 4 <= size && jpeg[at] == 0xFF && jpeg[at + 1] != MARKER_START_OF_SCAN;) {
        const uint8_t *segment = jpeg + at + 2;
        size_t length = read_number(segment, 2, true);
        if (length > size - at - 2)
            break;
        if (jpeg[at + 1] == MARKER_APP1 && length >= skipped + TIFF_HEADER_SIZE &&
            memcmp(segment + 2, signature, sizeof signature) == 0)
            return read_tiff(segment + skipped, length - skipped);
        at += 2 + length;
    }
    return 1;
}
