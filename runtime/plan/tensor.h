/* A caller's tensor, checked, and in the form that kernels want. */
#ifndef SC_TENSOR_H
#define SC_TENSOR_H

#include "runtime/base/operand.h"
#include "runtime/plan/context.h"

enum { SC_VIEW_DIMS = 4 }; /* that kernels take */

/* Dimensions are numbered from the last, and padded with 1s. Strides count bytes, and that of dimension 0
 * goes from block to block. A dimension of 1 has the stride 0. */
typedef struct {
    void *data;
    sc_format format;
    int64_t dims, extents[SC_VIEW_DIMS];
    uint64_t strides[SC_VIEW_DIMS];
    uint64_t elements;
    sc_operand cover; /* rows that hold all its bytes, and perhaps others */
} sc_view;

/* `name` is for messages, and must outlive the view. */
shapecut_status sc_view_of(shapecut_context *context, const char *name, const shapecut_tensor *tensor,
                           sc_view *view);

/* Of rows that sc_operand_describe has checked. */
sc_view sc_view_of_rows(const sc_operand *rows, const void *data, const sc_format *format, int64_t length);

shapecut_status sc_view_check_same_shape(const sc_view *a, const sc_view *b);

/* An output's elements must each have bytes of their own. */
shapecut_status sc_view_check_writable(const sc_view *view);

bool sc_view_is_same(const sc_view *a, const sc_view *b);

/* All dimensions but the last as one run of contiguous rows, `stride` elements apart. */
shapecut_status sc_view_rows(const sc_view *view, int64_t *rows, int64_t *stride);

#endif
