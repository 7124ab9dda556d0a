#include "model/discovery/file_kind.h"

#include "base/checked.h"
#include "proto/wire.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WINDOW_SIZE = 4096,
    ZIP_TAIL_SIZE = 22 + 65535, /* Its last record, and the longest comment. */
    MAX_PROTOBUF_FIELDS = 4096,
};

typedef struct file {
    int fd;
    uint64_t size;
    unsigned char head[64]; /* Zeros past the end. */
} file;

static size_t read_at(const file *self, uint64_t offset, void *out_bytes, size_t size)
{
    ssize_t count = pread(self->fd, out_bytes, size, (off_t)offset);
    return count > 0 ? (size_t)count : 0;
}

/* Searches the last `reach` bytes, from the end. */
static bool has_near_end(const file *self, const char *mark, uint64_t reach)
{
    char window[WINDOW_SIZE];
    size_t length = strlen(mark);
    for (uint64_t end = self->size; self->size - end < reach;) {
        uint64_t start = end - THAL_MIN(end, sizeof window);
        if (memmem(window, read_at(self, start, window, end - start), mark, length))
            return true;
        if (!start)
            break;
        end = start + length;
    }
    return false;
}

static bool ends_with(const file *self, char last)
{
    char tail[WINDOW_SIZE];
    size_t size = read_at(self, self->size - THAL_MIN(self->size, sizeof tail), tail, sizeof tail);
    while (size && (!tail[size - 1] || isspace((unsigned char)tail[size - 1])))
        size--;
    return size && tail[size - 1] == last;
}

static bool is_whole_zip(const file *self)
{
    return has_near_end(self, "PK\5\6", ZIP_TAIL_SIZE);
}

static bool is_whole_openvino(const file *self)
{
    return has_near_end(self, "</net", self->size);
}

static bool is_whole_lightgbm(const file *self)
{
    return has_near_end(self, "end of trees", self->size);
}

static bool is_whole_json(const file *self)
{
    return ends_with(self, '}');
}

static bool is_whole_pickle(const file *self)
{
    return ends_with(self, '.');
}

/* The superblock holds the file's size, at a place that depends on its version. */
static bool is_whole_hdf5(const file *self)
{
    unsigned version = self->head[8];
    uint64_t size = 0;
    if (self->head[version < 2 ? 13 : 9] == sizeof size)
        memcpy(&size, self->head + (version < 2 ? 40 + 4 * version : 28), sizeof size);
    return size <= self->size;
}

static uint64_t read_varint(const file *self, uint64_t *offset)
{
    char bytes[10] = {0};
    read_at(self, *offset, bytes, sizeof bytes);
    thal_view rest = {bytes, sizeof bytes};
    uint64_t value = 0;
    *offset += thal_wire_take_varint(&rest, &value) ? sizeof bytes - rest.size : sizeof bytes;
    return value;
}

/* Steps over the outermost fields, which in these formats are numbers or have a length. */
static bool is_whole_protobuf(const file *self)
{
    uint64_t offset = 0;
    for (int i = 0; i < MAX_PROTOBUF_FIELDS && offset < self->size; i++) {
        uint64_t wire_type = read_varint(self, &offset) & 7;
        if (wire_type != 0 && wire_type != 2)
            return true;
        uint64_t length = read_varint(self, &offset);
        if (offset > self->size || (wire_type == 2 && length > self->size - offset))
            return false;
        offset += wire_type == 2 ? length : 0;
    }
    return true;
}

typedef struct signature {
    size_t offset;
    const char *magic;
    bool (*is_whole)(const file *self); /* Optional. */
    thal_file_kind kind;
} signature;

#define SERVE_AS(backend) "serve it with backend: \"" backend "\""
#define EXPORT "export the model to a format that this backend reads"
#define USE_PYTHON "load it in a model.py, or " EXPORT
#define JSON {"JSON", THAL_FILE_JSON, "if XGBoost wrote it, " SERVE_AS("fil"), false}

/* clang-format off */
static const signature signatures[] = {
    {0, "<?xml", is_whole_openvino, {"XML", THAL_FILE_XML, "if it is OpenVINO's, " SERVE_AS("openvino"), false}},
    {0, "<net ", is_whole_openvino, {"an OpenVINO model", THAL_FILE_XML, SERVE_AS("openvino"), false}},
    {0, "tree\nversion=", is_whole_lightgbm, {"a LightGBM model", THAL_FILE_LIGHTGBM, SERVE_AS("fil"), false}},
    {0, "PK\3\4", is_whole_zip, {"a zip archive, as PyTorch and Keras write", THAL_FILE_ZIP,
                                 "name the backend that goes with it, or unpack it", false}},
    {0, "\x89HDF\r\n", is_whole_hdf5, {"an HDF5 file, as Keras writes", THAL_FILE_HDF5, SERVE_AS("keras"), false}},
    {0, "\x1f\x8b\x08", NULL, {"compressed with gzip", THAL_FILE_GZIP, "unpack it", false}},
    {0, "\x93NUMPY", NULL, {"a NumPy array", THAL_FILE_UNREADABLE, EXPORT, false}},
    {0, "GGUF", NULL, {"a GGUF model", THAL_FILE_UNREADABLE, USE_PYTHON, false}},
    {0, "ftrt", NULL, {"a TensorRT engine", THAL_FILE_TENSORRT, SERVE_AS("tensorrt"), false}},
    {4, "ORTM", NULL, {"an ONNX Runtime model", THAL_FILE_ORT, SERVE_AS("onnxruntime"), false}},
    {4, "TFL3", NULL, {"a TensorFlow Lite model", THAL_FILE_TFLITE, SERVE_AS("openvino"), false}},
    {8, "{\"", NULL, {"weights in the safetensors format", THAL_FILE_UNREADABLE, USE_PYTHON, true}},
    {0, "{\"", is_whole_json, JSON},
    {0, "{\n", is_whole_json, JSON},
    {0, "{L", is_whole_json, {"an XGBoost model", THAL_FILE_JSON, SERVE_AS("fil"), true}},
    {0, "\x80", is_whole_pickle, {"a Python pickle", THAL_FILE_PICKLE, "if it holds a scikit-learn model, "
                                  SERVE_AS("sklearn") "; otherwise " EXPORT, true}},
    {0, "\x08", is_whole_protobuf, {"an ONNX or TensorFlow model", THAL_FILE_PROTOBUF,
                                    "name the backend that goes with it", true}},
    {0, "\x0a", is_whole_protobuf, {"a TensorFlow graph", THAL_FILE_GRAPHDEF, SERVE_AS("tensorflow"), true}},
};
/* clang-format on */

static bool has_at(const file *self, size_t offset, const char *magic)
{
    return memcmp(self->head + offset, magic, strlen(magic)) == 0;
}

/* Pages often start with blank lines, which would otherwise pass for a TensorFlow graph. */
static void skip_blank_lines(file *self)
{
    size_t count = 0;
    while (count < sizeof self->head / 2 && isspace(self->head[count]))
        count++;
    if (has_at(self, count, "<!") || has_at(self, count, "<html"))
        read_at(self, count, self->head, sizeof self->head);
}

static void judge(file *self, thal_file_verdict *verdict)
{
    read_at(self, 0, self->head, sizeof self->head);
    skip_blank_lines(self);
    verdict->size = self->size;
    verdict->is_lfs_pointer = has_at(self, 0, "version https://git-lfs");
    verdict->is_web_page = has_at(self, 0, "<!DOCTYPE html") || has_at(self, 0, "<!doctype html") ||
                           has_at(self, 0, "<html");
    for (size_t i = 0; i < THAL_COUNT(signatures) && !verdict->kind; i++) {
        const signature *it = &signatures[i];
        if (has_at(self, it->offset, it->magic)) {
            verdict->kind = &it->kind;
            verdict->is_truncated = it->is_whole && !it->is_whole(self);
        }
    }
}

bool thal_file_judge(const char *path, thal_file_verdict *out_verdict)
{
    *out_verdict = (thal_file_verdict){0};
    file self = {.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (self.fd < 0)
        return false;
    struct stat info;
    bool is_regular = fstat(self.fd, &info) == 0 && S_ISREG(info.st_mode);
    if (is_regular) {
        self.size = (uint64_t)info.st_size;
        judge(&self, out_verdict);
    }
    close(self.fd);
    return is_regular;
}

thal_status thal_file_check_substance(const char *path)
{
    thal_file_verdict verdict;
    if (!thal_file_judge(path, &verdict))
        return THAL_OK;
    if (verdict.is_lfs_pointer)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is a Git LFS pointer, not the file itself; run `git lfs pull` in "
                         "the checkout that it came from",
                         path);
    if (verdict.is_web_page)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is a web page; download the file itself, not the page about it",
                         path);
    if (!verdict.size)
        return thal_fail(THAL_INVALID_ARG, "'%s' is empty; copy or export the model again", path);
    return THAL_OK;
}
