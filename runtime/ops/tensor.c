/* The public calls that describe, allocate and transfer tensors. */
#include "runtime/base/sized.h"
#include "runtime/plan/context.h"
#include "runtime/schema/view.h"

#include <inttypes.h>

shapecut_status shapecut_tensor_wrap(shapecut_tensor *tensor, void *data, const char *type, int64_t dims,
                                     const int64_t *shape) {
    SC_TRY(sc_check_sized("shapecut_tensor", tensor, SC_FIRST_TENSOR_BYTES));
    if (!type)
        return sc_invalid("the type is NULL");
    uint64_t elements = 0;
    SC_TRY(sc_shape_check(dims, shape, &elements));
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
    SC_TRY(sc_context_type(context, "type", type, &format));
    SC_TRY(sc_shape_check(dims, shape, &elements));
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
    shapecut_tensor read;
    sc_format format;
    sc_view view;
    SC_TRY(sc_tensor_read(tensor, &read));
    SC_TRY(sc_context_type(context, "type", read.type, &format));
    SC_TRY(sc_view_of("the tensor", &read, &format, &view));
    sc_region cover;
    SC_TRY(sc_view_cover(&view, &cover));
    if (!sc_view_rows(&view, SC_VIEW_DIMS, &(int64_t){0}))
        return sc_invalid("only a dense tensor goes to or from the host; copy it to one first");
    if (bytes != cover.span)
        return sc_invalid("the host's buffer has %zu bytes, but the tensor takes %" PRIu64
                          ": %s stores each %" PRIu32 " elements in %" PRIu32 " bytes",
                          bytes, cover.span, format.name, format.block_elements, format.block_bytes);
    if (!bytes)
        return SHAPECUT_OK;
    if (!host)
        return sc_invalid("the host's buffer is NULL");
    const sc_device *device = &context->device;
    SC_TRY(sc_device_check_waitable(device, stream, "a copy to or from the host"));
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
