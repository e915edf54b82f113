#include "runtime/schema/view.h"

#include "runtime/base/sized.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MOST_ELEMENTS (UINT64_C(1) << 48)

shapecut_status sc_shape_check(int64_t dims, const int64_t *shape, uint64_t *elements) {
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

shapecut_status sc_tensor_read(const shapecut_tensor *given, shapecut_tensor *tensor) {
    SC_TRY(SC_READ_SIZED(shapecut_tensor, strides[SHAPECUT_MAX_DIMS - 1], given, tensor));
    if (!tensor->type)
        return sc_invalid("the type is NULL");
    return sc_shape_check(tensor->dims, tensor->shape, &(uint64_t){0});
}

static shapecut_status take_stride(int64_t stride, int dimension, sc_view *view) {
    const sc_format *format = view->format;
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
    return (uint64_t)(dimension || view->format->block_elements == 1
                          ? view->extents[dimension]
                          : view->extents[0] / view->format->block_elements);
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    while (b) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static shapecut_status find_cover(const sc_view *view, sc_region *cover) {
    if (!view->data || cover->address % view->format->alignment)
        return sc_invalid("its data is at %p, but %s lies at multiples of %" PRIu32 " bytes, and not at NULL",
                          view->data, view->format->name, view->format->alignment);
    cover->span = view->format->block_bytes;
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

shapecut_status sc_view_cover(const sc_view *view, sc_region *cover) {
    *cover = (sc_region){.name = view->name, .address = (uintptr_t)view->data};
    const shapecut_status status = view->elements ? find_cover(view, cover) : SHAPECUT_OK;
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", view->name);
}

static shapecut_status read_view(const shapecut_tensor *tensor, sc_view *view) {
    const int last = view->dims - 1;
    SC_TRY(sc_format_check_length(view->format, "the last dimension", tensor->shape[last]));
    for (int i = 0; i <= last; i++) {
        view->extents[i] = tensor->shape[last - i];
        view->elements *= (uint64_t)view->extents[i];
    }
    for (int i = 0; view->elements && i <= last; i++)
        if (view->extents[i] > 1)
            SC_TRY(take_stride(tensor->strides[last - i], i, view));
    return SHAPECUT_OK;
}

shapecut_status sc_view_of(const char *name, const shapecut_tensor *tensor, const sc_format *format,
                           sc_view *view) {
    *view = (sc_view){name, tensor->data, format, (int)tensor->dims, .extents = {1, 1, 1, 1}, .elements = 1};
    const shapecut_status status = read_view(tensor, view);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", name);
}

sc_shape_text sc_shape_spell(int dims, const int64_t *extents) {
    sc_shape_text shape = {""};
    for (int i = dims - 1; i >= 0; i--)
        snprintf(shape.text + strlen(shape.text), sizeof shape.text - strlen(shape.text), "%" PRId64 "%s",
                 extents[i], i ? ", " : "");
    return shape;
}

/* Each dimension must step over all that the dimensions of smaller stride reach. */
shapecut_status sc_view_check_writable(const sc_view *view) {
    for (int i = 0; view->elements && i < SC_VIEW_DIMS; i++) {
        uint64_t reach = view->format->block_bytes;
        for (int j = 0; j < SC_VIEW_DIMS; j++)
            if (j != i && view->strides[j] <= view->strides[i])
                reach += (steps_along(view, j) - 1) * view->strides[j];
        if (steps_along(view, i) > 1 && view->strides[i] < reach)
            return sc_invalid("%s is an output, but its strides put several elements in one place",
                              view->name);
    }
    return SHAPECUT_OK;
}

/* Dimensions act as one for as long as each steps over exactly what those before it cover. */
bool sc_view_rows(const sc_view *view, int inner, int64_t *stride) {
    const sc_format *format = view->format;
    uint64_t next = format->block_bytes, row_bytes = 0, between = 0;
    for (int i = 0; view->elements && i < view->dims; i++) {
        const uint64_t steps = steps_along(view, i);
        if (steps == 1)
            continue;
        if (i >= inner && !between) {
            row_bytes = next;
            next = between = view->strides[i];
        }
        if (!next || view->strides[i] != next)
            return false;
        next *= steps;
    }
    /* Dense rows are the usual case, and spare both this division and the checks on a stride. */
    *stride = between == row_bytes ? 0 : (int64_t)(between / format->block_bytes * format->block_elements);
    return true;
}
