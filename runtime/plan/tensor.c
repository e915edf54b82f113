#include "runtime/plan/tensor.h"

#include "runtime/base/sized.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MOST_ELEMENTS (UINT64_C(1) << 48)
#define FIRST_RELEASED_BYTES SC_SIZE_THROUGH(shapecut_tensor, strides[SHAPECUT_MAX_DIMS - 1])

typedef struct {
    char text[SC_VIEW_DIMS * 16];
} shape_text;

static shapecut_status check_shape(int64_t dims, const int64_t *shape, uint64_t *elements) {
    if (!shape)
        return sc_invalid("the shape is NULL");
    if (dims < 1 || dims > SC_VIEW_DIMS)
        return sc_fail(dims < 1 || dims > SHAPECUT_MAX_DIMS ? SHAPECUT_ERROR_INVALID
                                                            : SHAPECUT_ERROR_UNSUPPORTED,
                       "a tensor has a shape of 1 to %d dimensions, not %" PRId64, SC_VIEW_DIMS, dims);
    uint64_t room = 1; /* as if no dimension were 0, since dense strides must not overflow either */
    *elements = 1;
    for (int64_t i = 0; i < dims; i++) {
        if (shape[i] < 0 || shape[i] > SC_MAX_DIMENSION)
            return sc_invalid("dimension %" PRId64 " is %" PRId64 ", and not between 0 and 2^30", i,
                              shape[i]);
        if (shape[i] && (__builtin_mul_overflow(room, (uint64_t)shape[i], &room) || room > MOST_ELEMENTS))
            return sc_invalid("a tensor has at most 2^48 elements");
        *elements *= (uint64_t)shape[i];
    }
    return SHAPECUT_OK;
}

static shapecut_status find_format(shapecut_context *context, const char *type, sc_format *format) {
    if (!context || !type)
        return sc_invalid("the %s is NULL", context ? "type" : "context");
    sc_problem spelt; /* which knows the other spellings of a name */
    SC_TRY(sc_problem_begin(&spelt, "convert"));
    SC_TRY(sc_problem_set(&spelt, SC_KEY_DTYPE, type));
    pthread_mutex_lock(&context->lock);
    const shapecut_status status = sc_context_format(context, "type", spelt.dtype, format);
    pthread_mutex_unlock(&context->lock);
    return status;
}

static shapecut_status take_stride(int64_t stride, int dimension, sc_view *view) {
    const sc_format *format = &view->format;
    if (stride < 0 || (uint64_t)stride > MOST_ELEMENTS)
        return sc_invalid("the stride %" PRId64 " is not between 0 and 2^48", stride);
    if (dimension == 0 && format->block_elements > 1 && stride != 1)
        return sc_invalid("%s lies in blocks along the last dimension, whose stride must be 1", format->name);
    if (dimension > 0)
        SC_TRY(sc_format_check_length(format, "stride", stride));
    view->strides[dimension] =
        dimension ? sc_format_bytes(format, stride) : (uint64_t)stride * format->block_bytes;
    return SHAPECUT_OK;
}

static uint64_t steps_along(const sc_view *view, int dimension) {
    return (uint64_t)view->extents[dimension] / (dimension ? 1 : view->format.block_elements);
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    while (b) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static shapecut_status find_cover(sc_view *view) {
    sc_operand *cover = &view->cover;
    if (!view->data || cover->address % view->format.alignment)
        return sc_invalid("its data is at %p, but %s lies at multiples of %" PRIu32 " bytes, and not at NULL",
                          view->data, view->format.name, view->format.alignment);
    cover->span = view->format.block_bytes;
    for (int i = 0; i < SC_VIEW_DIMS; i++) {
        uint64_t reach = 0;
        if (__builtin_mul_overflow(steps_along(view, i) - 1, view->strides[i], &reach) ||
            __builtin_add_overflow(cover->span, reach, &cover->span) ||
            cover->span > UINT64_MAX - cover->address)
            return sc_invalid("it is larger than any memory");
        if (i == 0)
            cover->row_bytes = cover->span;
        else
            cover->stride = common_divisor(cover->stride, view->strides[i]);
    }
    if (cover->stride < cover->row_bytes)
        cover->stride = cover->row_bytes = cover->span;
    cover->rows = (cover->span - cover->row_bytes) / cover->stride + 1;
    return SHAPECUT_OK;
}

static shapecut_status read_view(shapecut_context *context, const shapecut_tensor *given, sc_view *view) {
    shapecut_tensor tensor;
    SC_TRY(sc_read_sized("shapecut_tensor", given, FIRST_RELEASED_BYTES, &tensor, sizeof tensor));
    SC_TRY(find_format(context, tensor.type, &view->format));
    SC_TRY(check_shape(tensor.dims, tensor.shape, &view->elements));
    SC_TRY(sc_format_check_length(&view->format, "the last dimension", tensor.shape[tensor.dims - 1]));
    view->data = tensor.data;
    view->dims = tensor.dims;
    view->cover.address = (uintptr_t)tensor.data;
    for (int i = 0; i < SC_VIEW_DIMS; i++) {
        view->extents[i] = i < tensor.dims ? tensor.shape[tensor.dims - 1 - i] : 1;
        if (view->extents[i] > 1 && view->elements)
            SC_TRY(take_stride(tensor.strides[tensor.dims - 1 - i], i, view));
    }
    return view->elements ? find_cover(view) : SHAPECUT_OK;
}

shapecut_status sc_view_of(shapecut_context *context, const char *name, const shapecut_tensor *tensor,
                           sc_view *view) {
    *view = (sc_view){.cover.name = name};
    const shapecut_status status = read_view(context, tensor, view);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", name);
}

sc_view sc_view_of_rows(const sc_operand *rows, const void *data, const sc_format *format, int64_t length) {
    return (sc_view){
        .data = (void *)data,
        .format = *format,
        .dims = 2,
        .extents = {length, (int64_t)rows->rows, 1, 1},
        .strides = {format->block_bytes, rows->stride},
        .elements = rows->rows * (uint64_t)length,
        .cover = *rows,
    };
}

static shape_text spell_shape(const sc_view *view) {
    shape_text shape = {""};
    for (int64_t i = view->dims - 1; i >= 0; i--)
        snprintf(shape.text + strlen(shape.text), sizeof shape.text - strlen(shape.text), "%" PRId64 "%s",
                 view->extents[i], i ? ", " : "");
    return shape;
}

shapecut_status sc_view_check_same_shape(const sc_view *a, const sc_view *b) {
    if (a->dims == b->dims && memcmp(a->extents, b->extents, sizeof a->extents) == 0)
        return SHAPECUT_OK;
    return sc_invalid("%s has the shape [%s], but %s has [%s]", a->cover.name, spell_shape(a).text,
                      b->cover.name, spell_shape(b).text);
}

/* Each dimension must step over all that the dimensions of smaller stride reach. */
shapecut_status sc_view_check_writable(const sc_view *view) {
    for (int i = 0; view->elements && i < SC_VIEW_DIMS; i++) {
        uint64_t reach = view->format.block_bytes;
        for (int j = 0; j < SC_VIEW_DIMS; j++)
            if (j != i && view->strides[j] <= view->strides[i])
                reach += (steps_along(view, j) - 1) * view->strides[j];
        if (steps_along(view, i) > 1 && view->strides[i] < reach)
            return sc_invalid("%s is an output, but its strides put several elements in one place",
                              view->cover.name);
    }
    return SHAPECUT_OK;
}

bool sc_view_is_same(const sc_view *a, const sc_view *b) {
    return a->data == b->data && strcmp(a->format.name, b->format.name) == 0 &&
           memcmp(a->extents, b->extents, sizeof a->extents) == 0 &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

shapecut_status sc_view_rows(const sc_view *view, int64_t *rows, int64_t *stride) {
    const sc_format *format = &view->format;
    bool even = !view->elements || view->extents[0] == 1 || view->strides[0] == format->block_bytes;
    uint64_t step = 0, count = 1;
    for (int i = 1; i < SC_VIEW_DIMS; i++) {
        if (count == 1)
            step = view->strides[i];
        even =
            even && (!view->elements || view->extents[i] == 1 || (step && view->strides[i] == step * count));
        count *= (uint64_t)view->extents[i];
    }
    if (!even)
        return sc_invalid("%s must have contiguous rows at even distances; copy it first", view->cover.name);
    *rows = (int64_t)count;
    *stride = (int64_t)(step / format->block_bytes * format->block_elements);
    return SHAPECUT_OK;
}

shapecut_status shapecut_tensor_wrap(shapecut_tensor *tensor, void *data, const char *type, int64_t dims,
                                     const int64_t *shape) {
    SC_TRY(sc_check_sized("shapecut_tensor", tensor, FIRST_RELEASED_BYTES));
    if (!type)
        return sc_invalid("the type is NULL");
    uint64_t elements = 0;
    SC_TRY(check_shape(dims, shape, &elements));
    shapecut_tensor dense = {.size = tensor->size, .data = data, .type = type, .dims = dims};
    for (int64_t i = dims - 1, stride = 1; i >= 0; stride *= shape[i--]) {
        dense.shape[i] = shape[i];
        dense.strides[i] = stride;
    }
    sc_write_sized(&dense, sizeof dense, tensor);
    return SHAPECUT_OK;
}

shapecut_status shapecut_tensor_allocate(shapecut_context *context, shapecut_tensor *tensor, const char *type,
                                         int64_t dims, const int64_t *shape) {
    sc_format format;
    uint64_t elements = 0;
    SC_TRY(shapecut_tensor_wrap(tensor, NULL, type, dims, shape));
    SC_TRY(find_format(context, type, &format));
    SC_TRY(check_shape(dims, shape, &elements));
    SC_TRY(sc_format_check_length(&format, "the last dimension", shape[dims - 1]));
    return context->device.driver->allocate(&context->device, sc_format_bytes(&format, (int64_t)elements),
                                            &tensor->data);
}

void shapecut_tensor_free(shapecut_context *context, shapecut_tensor *tensor) {
    if (!context || !tensor)
        return;
    context->device.driver->release(&context->device, tensor->data);
    tensor->data = NULL;
}

static shapecut_status transfer(shapecut_context *context, const shapecut_tensor *tensor, void *host,
                                size_t bytes, sc_direction direction, void *stream) {
    sc_view view;
    int64_t rows = 0, stride = 0;
    SC_TRY(sc_view_of(context, "the tensor", tensor, &view));
    if (sc_view_rows(&view, &rows, &stride) != SHAPECUT_OK || (stride && stride != view.extents[0]))
        return sc_invalid("only a dense tensor goes to or from the host; copy it to one first");
    if (bytes != view.cover.span)
        return sc_invalid("the host's buffer has %zu bytes, but the tensor takes %" PRIu64
                          ": %s stores each %" PRIu32 " elements in %" PRIu32 " bytes",
                          bytes, view.cover.span, view.format.name, view.format.block_elements,
                          view.format.block_bytes);
    if (!bytes)
        return SHAPECUT_OK;
    if (!host)
        return sc_invalid("the host's buffer is NULL");
    const sc_device *device = &context->device;
    bool capturing = false;
    if (device->driver->is_capturing)
        SC_TRY(device->driver->is_capturing(device, stream, &capturing));
    if (capturing)
        return sc_invalid("a copy to or from the host waits for its stream, so it cannot be captured");
    const bool up = direction == SC_UPLOAD;
    return device->driver->copy(device, up ? view.data : host, up ? host : view.data, bytes, direction,
                                stream);
}

shapecut_status shapecut_tensor_upload(shapecut_context *context, const shapecut_tensor *to, const void *from,
                                       size_t bytes, void *stream) {
    return transfer(context, to, (void *)from, bytes, SC_UPLOAD, stream);
}

shapecut_status shapecut_tensor_download(shapecut_context *context, const shapecut_tensor *from, void *to,
                                         size_t bytes, void *stream) {
    return transfer(context, from, to, bytes, SC_DOWNLOAD, stream);
}
