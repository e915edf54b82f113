/* One op of a graph: from tensors to a plan and the arguments of its launch. */
#ifndef SC_NODE_H
#define SC_NODE_H

#include "runtime/plan/plan.h"
#include "runtime/plan/tensor.h"

enum { SC_EARLY_READS = 4 };

typedef struct {
    shapecut_plan *plan;
    shapecut_linear_args linear; /* if its size is not 0 */
    sc_values values;            /* otherwise */
    int64_t batch;
    sc_operand written;
} sc_node;

/* What a chained launch of the node would read before the kernels ahead of it have ended. */
shapecut_status sc_node_early_reads(shapecut_context *context, const shapecut_linear_node *given,
                                    sc_operand reads[SC_EARLY_READS]);

/* `node` starts as {0}. Destroy its plan whatever these return. */
shapecut_status sc_node_linear(shapecut_context *context, const shapecut_linear_node *given,
                               shapecut_launch launch, sc_node *node);
shapecut_status sc_node_glu(shapecut_context *context, const char *act,
                            const shapecut_tensor *const tensors[3], shapecut_launch launch, sc_node *node);
/* A copy if `b` is NULL. */
shapecut_status sc_node_sum(shapecut_context *context, const shapecut_tensor *a, const shapecut_tensor *b,
                            const shapecut_tensor *to, shapecut_launch launch, sc_node *node);

shapecut_status sc_node_launch(const sc_node *node, void *stream);

#endif
