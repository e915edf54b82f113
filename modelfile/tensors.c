/* A model's table of tensors, and reading their bytes. */
#include "modelfile/model.h"
#include "runtime/base/sized.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- The table ---- */

static shapecut_status fill(sc_stored_tensor *tensor, const char *type, const uint64_t *sizes) {
    if (strlen(tensor->name) > SC_LONGEST_TENSOR_NAME)
        return sc_invalid("a tensor's name has at most %d bytes", SC_LONGEST_TENSOR_NAME);
    for (size_t i = 0; i < tensor->axes; i++) {
        if (sizes[i] > SC_MAX_DIMENSION)
            return sc_invalid("a size of %" PRIu64 " is beyond the limit of 2^30", sizes[i]);
        tensor->sizes[i] = (int32_t)sizes[i];
    }
    snprintf(tensor->type, sizeof tensor->type, "%s", type);
    return SHAPECUT_OK;
}

shapecut_status sc_model_add_tensor(shapecut_model *model, const char *name, const char *type,
                                    const uint64_t *sizes, size_t axes) {
    sc_stored_tensors *all = &model->tensors;
    if (all->count >= SC_MOST_TENSORS)
        return sc_invalid("a model has at most %d tensors", SC_MOST_TENSORS);
    if (all->count == all->capacity) {
        const size_t capacity = 2 * all->count + 64;
        sc_stored_tensor *items = reallocarray(all->items, capacity, sizeof *items);
        if (!items)
            return sc_no_memory();
        *all = (sc_stored_tensors){items, all->count, capacity};
    }
    char *printable = strdup(name); /* names are printed, so they may not steer a terminal */
    if (!printable)
        return sc_no_memory();
    for (char *at = printable; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    sc_stored_tensor *tensor = &all->items[all->count++];
    *tensor = (sc_stored_tensor){.name = printable, .axes = axes};
    const shapecut_status status = fill(tensor, type, sizes);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "tensor %.80s", tensor->name);
}

uint64_t sc_stored_bytes(const sc_stored_tensor *tensor, uint64_t block_elements, uint64_t block_bytes) {
    const uint64_t most = UINT64_C(1) << 60;
    const uint64_t length = tensor->axes ? (uint64_t)tensor->sizes[tensor->axes - 1] : 1;
    uint64_t bytes = length % block_elements ? 0 : length / block_elements * block_bytes;
    for (size_t i = 0; i + 1 < tensor->axes; i++)
        if (__builtin_mul_overflow(bytes, (uint64_t)tensor->sizes[i], &bytes) || bytes > most)
            return 0;
    return bytes;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const sc_stored_tensor *)a)->name, ((const sc_stored_tensor *)b)->name);
}

shapecut_status sc_model_sort_tensors(shapecut_model *model) {
    sc_stored_tensors *all = &model->tensors;
    if (!all->count)
        return sc_invalid("there are no tensors");
    qsort(all->items, all->count, sizeof *all->items, by_name);
    for (size_t i = 1; i < all->count; i++)
        if (by_name(&all->items[i - 1], &all->items[i]) == 0)
            return sc_invalid("the tensor %s comes twice", all->items[i].name);
    return SHAPECUT_OK;
}

const sc_stored_tensor *sc_model_tensor(const shapecut_model *model, const char *name) {
    const sc_stored_tensors *all = &model->tensors;
    const sc_stored_tensor key = {.name = (char *)name};
    return all->count ? bsearch(&key, all->items, all->count, sizeof key, by_name) : NULL;
}

static shapecut_status find(const shapecut_model *model, const char *name, const sc_stored_tensor **found) {
    if (!model || !name)
        return sc_invalid("the %s is NULL", model ? "name" : "model");
    *found = sc_model_tensor(model, name);
    return *found ? SHAPECUT_OK : sc_invalid("%s has no tensor %s", model->path, name);
}

static shapecut_status describe(const sc_stored_tensor *stored, shapecut_model_tensor *tensor) {
    SC_TRY(sc_check_sized("shapecut_model_tensor", tensor, SC_SIZE_THROUGH(shapecut_model_tensor, bytes)));
    shapecut_model_tensor own = {.name = stored->name,
                                 .type = stored->type,
                                 .dims = (int64_t)stored->axes,
                                 .file = stored->file,
                                 .offset = stored->offset,
                                 .bytes = stored->bytes};
    for (size_t i = 0; i < stored->axes; i++)
        own.shape[i] = stored->sizes[i];
    sc_write_sized(&own, sizeof own, tensor);
    return SHAPECUT_OK;
}

size_t shapecut_model_tensor_count(const shapecut_model *model) {
    return model ? model->tensors.count : 0;
}

shapecut_status shapecut_model_tensor_at(const shapecut_model *model, size_t index,
                                         shapecut_model_tensor *tensor) {
    if (!model)
        return sc_invalid("the model is NULL");
    if (index >= model->tensors.count)
        return sc_invalid("%s has %zu tensors, so none has the index %zu", model->path, model->tensors.count,
                          index);
    return describe(&model->tensors.items[index], tensor);
}

shapecut_status shapecut_model_tensor_named(const shapecut_model *model, const char *name,
                                            shapecut_model_tensor *tensor) {
    const sc_stored_tensor *stored = NULL;
    SC_TRY(find(model, name, &stored));
    return describe(stored, tensor);
}

/* ---- The bytes ---- */

static shapecut_status unreadable(const sc_stored_tensor *tensor) {
    return sc_fail(SHAPECUT_ERROR_IO, "%s: %s", tensor->file, strerror(errno));
}

static shapecut_status cut_off(const sc_stored_tensor *tensor, uint64_t size) {
    return sc_invalid("%s: the file is cut off: it has %" PRIu64
                      " bytes, but tensor %s lies from byte %" PRIu64 " to %" PRIu64 "; download it again",
                      tensor->file, size, tensor->name, tensor->offset, tensor->offset + tensor->bytes);
}

shapecut_status sc_stored_check(const sc_stored_tensor *tensor) {
    if (tensor->flaw)
        return sc_invalid("%s: tensor %s, of type %s, cannot be read, as %s", tensor->file, tensor->name,
                          tensor->type, tensor->flaw);
    struct stat about;
    if (stat(tensor->file, &about) != 0)
        return unreadable(tensor);
    const uint64_t size = (uint64_t)about.st_size;
    return size < tensor->offset + tensor->bytes ? cut_off(tensor, size) : SHAPECUT_OK;
}

static shapecut_status read_all(int file, const sc_stored_tensor *tensor, uint64_t at, char *to,
                                size_t bytes) {
    while (bytes) {
        const ssize_t got = pread(file, to, bytes, (off_t)at);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return got ? unreadable(tensor) : cut_off(tensor, at);
        to += got;
        at += (size_t)got;
        bytes -= (size_t)got;
    }
    return SHAPECUT_OK;
}

shapecut_status shapecut_model_read(const shapecut_model *model, const char *name, uint64_t start, void *to,
                                    size_t bytes) {
    const sc_stored_tensor *tensor = NULL;
    SC_TRY(find(model, name, &tensor));
    SC_TRY(sc_stored_check(tensor));
    if (start > tensor->bytes || bytes > tensor->bytes - start)
        return sc_invalid("tensor %s has %" PRIu64 " bytes, so %zu cannot be read from its byte %" PRIu64,
                          name, tensor->bytes, bytes, start);
    if (bytes && !to)
        return sc_invalid("the memory to read tensor %s into is NULL", name);
    const int file = open(tensor->file, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return unreadable(tensor);
    const shapecut_status status = read_all(file, tensor, tensor->offset + start, to, bytes);
    close(file);
    return status;
}
