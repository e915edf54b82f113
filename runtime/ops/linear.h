/* The host side of `linear`. */
#ifndef SC_LINEAR_H
#define SC_LINEAR_H

#include "runtime/plan/plan.h"

enum { SC_SCALE_BLOCK = 128 }; /* rows and columns that share a scale under scales=block */

shapecut_status sc_linear_check(const sc_problem *problem, const sc_operand_formats *formats);

/* How many scales lie beside the weights. */
int64_t sc_linear_scale_count(sc_scaling scaling, int64_t n, int64_t k);

#endif
