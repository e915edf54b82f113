/* The host side of `glu` and `glu_backward`. */
#ifndef SC_GLU_H
#define SC_GLU_H

#include "runtime/plan/plan.h"

/* Both check the arguments, and give the values of their launch. */
shapecut_status sc_glu_bind(const shapecut_plan *plan, const shapecut_glu_args *given, sc_values *values);
shapecut_status sc_glu_backward_bind(const shapecut_plan *plan, const shapecut_glu_backward_args *given,
                                     sc_values *values);

#endif
