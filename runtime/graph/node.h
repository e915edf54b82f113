/* One op of a graph: from a problem and its arguments to a plan and the values of its launch. */
#ifndef SC_NODE_H
#define SC_NODE_H

#include "runtime/graph/hazards.h"

typedef struct {
    shapecut_plan *plan;
    sc_binding binding;
    void *workspaces[SC_MAX_OPERANDS]; /* that the caller left to the graph */
} sc_node;

/* The problem has been begun. It is chained if that is safe after `hazards`, and never with NULL. `node`
 * starts as {0}; call sc_node_free whatever this returns. */
shapecut_status sc_node_make(shapecut_context *context, sc_problem *problem,
                             const shapecut_argument *arguments, size_t count, const sc_hazards *hazards,
                             sc_node *node);
void sc_node_free(const sc_device *device, sc_node *node);

/* Its problem, with the sizes of its launch. */
sc_spelling sc_node_spell(const sc_node *node);

#endif
