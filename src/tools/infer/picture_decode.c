/* Both libraries are opened only when a picture needs them, so a server never pays for them. */
#include "tools/infer/picture.h"

#include "os/installed.h"
#include "os/symbols.h"
#include "tools/infer/exif.h"

#include <dlfcn.h>
#include <png.h>
#include <string.h>
#include <turbojpeg.h>

#define JPEG_LIBRARY "libturbojpeg.so.0"
#define PNG_LIBRARY "libpng16.so.16"

/* The calls of TurboJPEG 2, which version 3 still has. */
#define JPEG_CALLS(X)                                                                              \
    X(tjInitDecompress) X(tjDecompressHeader3) X(tjDecompress2) X(tjGetErrorStr2) X(tjDestroy)
#define PNG_CALLS(X) X(png_image_begin_read_from_memory) X(png_image_finish_read) X(png_image_free)
#define DECLARE(name) __typeof__(name) *(name);
#define ENTRY(name) THAL_SYMBOL(#name, calls.name)

typedef struct jpeg_calls {
    JPEG_CALLS(DECLARE)
} jpeg_calls;

typedef struct png_calls {
    PNG_CALLS(DECLARE)
} png_calls;

static thal_status fail_missing(const char *library, const char *package)
{
    const char *reason = dlerror();
    return thal_fail(THAL_UNAVAILABLE,
                     "cannot load %s (%s); install it, as %s on Debian and Ubuntu", library,
                     reason ? reason : "no reason given", package);
}

static thal_status fail_damaged(const char *format, const char *reason)
{
    return thal_fail(THAL_INVALID_ARG, "cannot decode the %s (%s); save it again as an RGB picture",
                     format, reason);
}

static thal_status allocate(thal_arena *arena, uint32_t width, uint32_t height,
                            thal_picture *picture)
{
    uint64_t count = (uint64_t)width * height;
    if (!count || count > THAL_PICTURE_MOST_PIXELS)
        return thal_fail(THAL_INVALID_ARG,
                         "the picture has %u x %u pixels; give one with 1 to %ju in all", width,
                         height, (uintmax_t)THAL_PICTURE_MOST_PIXELS);
    *picture = (thal_picture){thal_arena_alloc(arena, (size_t)count, 4), width, height};
    return picture->pixels ? THAL_OK : thal_fail_memory();
}

/* An EXIF orientation says at which corner the upright picture starts, and from 5 on that rows and
 * columns are swapped. */
static thal_status turn_upright(thal_arena *arena, unsigned orientation, thal_picture *picture)
{
    if (orientation == 1)
        return THAL_OK;
    const thal_picture stored = *picture;
    bool transposes = orientation > 4;
    bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    THAL_TRY(allocate(arena, (uint32_t)(transposes ? stored.height : stored.width),
                      (uint32_t)(transposes ? stored.width : stored.height), picture));
    for (size_t pixel = 0; pixel < stored.width * stored.height; pixel++) {
        size_t x = from_right ? stored.width - 1 - pixel % stored.width : pixel % stored.width;
        size_t y = from_bottom ? stored.height - 1 - pixel / stored.width : pixel / stored.width;
        size_t place = transposes ? x * picture->width + y : y * picture->width + x;
        memcpy((uint8_t *)picture->pixels + 4 * place, stored.pixels + 4 * pixel, 4);
    }
    return THAL_OK;
}

static thal_status read_jpeg(const jpeg_calls *calls, tjhandle handle, thal_arena *arena,
                             const unsigned char *bytes, size_t size, thal_picture *picture)
{
    int width = 0;
    int height = 0;
    int sampling;
    int colours;
    if (calls->tjDecompressHeader3(handle, bytes, size, &width, &height, &sampling, &colours))
        return fail_damaged("JPEG", calls->tjGetErrorStr2(handle));
    THAL_TRY(allocate(arena, (uint32_t)width, (uint32_t)height, picture));
    if (calls->tjDecompress2(handle, bytes, size, (unsigned char *)picture->pixels, width, 0,
                             height, TJPF_RGBX, TJFLAG_ACCURATEDCT))
        return fail_damaged("JPEG", calls->tjGetErrorStr2(handle));
    return turn_upright(arena, thal_exif_orientation(bytes, size), picture);
}

static thal_status decode_jpeg(thal_arena *arena, const char *bytes, size_t size,
                               thal_picture *picture)
{
    void *library = thal_installed_open_library(JPEG_LIBRARY);
    jpeg_calls calls;
    const thal_symbol symbols[] = {JPEG_CALLS(ENTRY)};
    if (!library || THAL_SYMBOLS_BIND(library, symbols))
        return fail_missing("libjpeg-turbo", "libturbojpeg0 or libturbojpeg");
    tjhandle handle = calls.tjInitDecompress();
    if (!handle)
        return thal_fail_memory();
    thal_status status =
        read_jpeg(&calls, handle, arena, (const unsigned char *)bytes, size, picture);
    calls.tjDestroy(handle);
    return status;
}

static thal_status decode_png(thal_arena *arena, const char *bytes, size_t size,
                              thal_picture *picture)
{
    void *library = thal_installed_open_library(PNG_LIBRARY);
    png_calls calls;
    const thal_symbol symbols[] = {PNG_CALLS(ENTRY)};
    if (!library || THAL_SYMBOLS_BIND(library, symbols))
        return fail_missing("libpng", "libpng16-16");
    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!calls.png_image_begin_read_from_memory(&image, bytes, size))
        return fail_damaged("PNG", image.message);
    image.format = PNG_FORMAT_RGBA;
    image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    thal_status status = allocate(arena, image.width, image.height, picture);
    if (!status && !calls.png_image_finish_read(&image, NULL, (void *)picture->pixels, 0, NULL))
        status = fail_damaged("PNG", image.message);
    calls.png_image_free(&image);
    return status;
}

thal_status thal_picture_decode(thal_arena *arena, const char *bytes, size_t size,
                                thal_picture *out_picture)
{
    if (size > 2 && memcmp(bytes, "\xff\xd8", 2) == 0)
        return decode_jpeg(arena, bytes, size, out_picture);
    if (size > 4 && memcmp(bytes, "\x89PNG", 4) == 0)
        return decode_png(arena, bytes, size, out_picture);
    return thal_fail(THAL_INVALID_ARG, "this is neither a JPEG nor a PNG; convert it to one");
}
