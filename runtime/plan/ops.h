/* What each op asks of a problem. */
#ifndef SC_OPS_H
#define SC_OPS_H

#include "runtime/base/format.h"
#include "runtime/base/launch.h"

/* The formats of a problem's operands. Those that its op lacks are zero. */
typedef struct {
    sc_format x, w, y;
} sc_operand_formats;

/* The rules of each op on its types and sizes. The generator applies the same ones. */
shapecut_status sc_problem_check(const sc_problem *problem, const sc_operand_formats *formats);

/* The slots that the problem alone decides. */
sc_values sc_problem_values(const sc_problem *problem);

/* Sets the batch, and the slots that follow from it. */
void sc_values_set_batch(sc_values *values, uint64_t batch);

bool sc_is_float(const char *type);

#endif
