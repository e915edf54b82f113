/* The host side of `convert` and `add`. */
#ifndef SC_CONVERT_H
#define SC_CONVERT_H

#include "runtime/plan/plan.h"

/* Whether rows of n values can go from one format to the other. */
shapecut_status sc_convert_check(int64_t n, const sc_format *from, const sc_format *to);

/* Checks and plans a copy of `a`, or with `b` a sum. The values have no elements if there is nothing to
 * launch. */
shapecut_status sc_convert_prepare(shapecut_context *context, const shapecut_tensor *a,
                                   const shapecut_tensor *b, const shapecut_tensor *to,
                                   shapecut_launch launch, shapecut_plan **plan, sc_values *values);

#endif
