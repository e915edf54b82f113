/* A caller's tensor, checked, and in the form that kernels want. */
#ifndef SC_VIEW_H
#define SC_VIEW_H

#include "runtime/base/region.h"

enum { SC_VIEW_DIMS = 4 }; /* that kernels take */

/* Dimensions are numbered from the last, and padded with 1s. Strides count bytes, and that of dimension 0
 * goes from block to block. A dimension of 1 has the stride 0. */
typedef struct {
    const char *name;
    void *data;
    const sc_format *format;
    int dims;
    int64_t extents[SC_VIEW_DIMS];
    uint64_t strides[SC_VIEW_DIMS];
    uint64_t elements;
} sc_view;

shapecut_status sc_shape_check(int64_t dims, const int64_t *shape, uint64_t *elements);

/* Copies a tensor from whichever version of the header the caller saw, and checks its shape. */
shapecut_status sc_tensor_read(const shapecut_tensor *given, shapecut_tensor *tensor);

/* Of what sc_tensor_read gave. `name` is for messages; it and the format must outlive the view. */
shapecut_status sc_view_of(const char *name, const shapecut_tensor *tensor, const sc_format *format,
                           sc_view *view);

/* Checks its address, and finds rows that hold all its bytes, and perhaps others. */
shapecut_status sc_view_cover(const sc_view *view, sc_region *cover);

typedef struct {
    char text[2 * SC_VIEW_DIMS * 24];
} sc_shape_text;

/* "8, 4096" for the extents {4096, 8}. There may be twice as many as a view has. */
sc_shape_text sc_shape_spell(int dims, const int64_t *extents);

/* An output's elements must each have bytes of their own. */
shapecut_status sc_view_check_writable(const sc_view *view);

/* Whether the last `inner` dimensions are contiguous, and the others put them at even distances. The stride
 * counts elements, and is 0 for a single row or dense ones. */
bool sc_view_rows(const sc_view *view, int inner, int64_t *stride);

#endif
