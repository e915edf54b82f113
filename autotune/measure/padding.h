/* A dense operand, moved for one launch to memory in which its rows lie apart, or off their alignment. A
 * kernel that ignores a stride, or that lacks a guard, is right on dense operands alone. */
#ifndef SC_PADDING_H
#define SC_PADDING_H

#include "autotune/measure/buffers.h"

/* Starts with the first five set. All sizes count bytes. */
typedef struct {
    char *dense; /* on the device */
    size_t rows, row_bytes, shift, padding;
    char *data; /* the first row, after sc_padded_make */
    void *memory;
    unsigned char *host;
} sc_padded;

/* Call sc_padded_free whatever this returns. */
shapecut_status sc_padded_make(const sc_buffers *buffers, sc_padded *padded);

/* Copies the rows back, and fails if any other byte has changed. `name` is for the message. */
shapecut_status sc_padded_return(const sc_buffers *buffers, const char *name, sc_padded *padded);

/* {0} is allowed. */
void sc_padded_free(const sc_buffers *buffers, sc_padded *padded);

#endif
