#include "autotune/measure/padding.h"

#include <stdlib.h>
#include <string.h>

enum { FILLER = 0xFF }; /* a NaN in every float type */

static size_t bytes_of(const sc_padded *padded) {
    return padded->shift + padded->rows * (padded->row_bytes + padded->padding);
}

static unsigned char *row_on_host(const sc_padded *padded, size_t row) {
    return padded->host + padded->shift + row * (padded->row_bytes + padded->padding);
}

/* The host holds the padded rows, and after them the dense ones. */
static unsigned char *dense_on_host(const sc_padded *padded, size_t row) {
    return padded->host + bytes_of(padded) + row * padded->row_bytes;
}

shapecut_status sc_padded_make(const sc_buffers *buffers, sc_padded *padded) {
    const sc_device *device = buffers->device;
    const size_t dense_bytes = padded->rows * padded->row_bytes;
    padded->host = memset(sc_allocate(bytes_of(padded) + dense_bytes, 1), FILLER, bytes_of(padded));
    SC_TRY(device->driver->allocate(device, bytes_of(padded), &padded->memory));
    padded->data = (char *)padded->memory + padded->shift;
    SC_TRY(device->driver->copy(device, dense_on_host(padded, 0), padded->dense, dense_bytes, SC_DOWNLOAD,
                                buffers->stream));
    for (size_t row = 0; row < padded->rows; row++)
        memcpy(row_on_host(padded, row), dense_on_host(padded, row), padded->row_bytes);
    SC_TRY(device->driver->copy(device, padded->memory, padded->host, bytes_of(padded), SC_UPLOAD,
                                buffers->stream));
    return device->driver->synchronise(device, buffers->stream);
}

shapecut_status sc_padded_return(const sc_buffers *buffers, const char *name, sc_padded *padded) {
    const sc_device *device = buffers->device;
    SC_TRY(device->driver->copy(device, padded->host, padded->memory, bytes_of(padded), SC_DOWNLOAD,
                                buffers->stream));
    for (size_t row = 0; row < padded->rows; row++) {
        memcpy(dense_on_host(padded, row), row_on_host(padded, row), padded->row_bytes);
        memset(row_on_host(padded, row), FILLER, padded->row_bytes);
    }
    for (size_t i = 0; i < bytes_of(padded); i++)
        if (padded->host[i] != FILLER)
            return sc_invalid("it wrote between the rows of %s, or before the first", name);
    return device->driver->copy(device, padded->dense, dense_on_host(padded, 0),
                                padded->rows * padded->row_bytes, SC_UPLOAD, buffers->stream);
}

void sc_padded_free(const sc_buffers *buffers, sc_padded *padded) {
    if (padded->memory)
        buffers->device->driver->release(buffers->device, padded->memory);
    free(padded->host);
}
