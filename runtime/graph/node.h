/* One op of a graph: from a problem and its arguments to a plan and the values of its launch. */
#ifndef SC_NODE_H
#define SC_NODE_H

#include "runtime/graph/hazards.h"
#include "runtime/graph/sharing.h"
#include "runtime/plan/plan.h"

typedef struct {
    shapecut_plan *plan;
    bool owns_plan;
    bool beside_last; /* it need not follow the node before it */
    sc_binding binding;
    sc_workspace workspaces[SC_MAX_OPERANDS]; /* that it has allocated */
} sc_node;

/* The problem has been begun. It is chained if that is safe after `hazards`, and never with NULL. `sharing`
 * may be NULL. `node` starts as {0}; call sc_node_free whatever this returns. */
shapecut_status sc_node_make(shapecut_context *context, sc_problem *problem,
                             const shapecut_argument *arguments, size_t count, const sc_hazards *hazards,
                             const sc_sharing *sharing, sc_node *node);
void sc_node_free(const sc_device *device, sc_node *node);

/* Whether two neighbours are chained calls of one op on one input, such as a layer's products with its keys
 * and with its values, that may run at once. */
bool sc_nodes_are_siblings(const sc_node *first, const sc_node *second);

/* ---- The parts of sc_node_make that need no device ---- */

/* Takes the keys that the problem leaves out from the arguments, and finishes it. */
shapecut_status sc_node_finish_problem(sc_problem *problem, const shapecut_argument *arguments, size_t count);

/* Gives memory to the workspace with this index, which the arguments left out. */
typedef struct {
    shapecut_status (*provide)(void *state, const sc_operand *operand, int index, size_t bytes,
                               void **memory);
    void *state;
} sc_workspace_source;

/* Adds the workspaces to a call, binds it, and chains the problem as sc_node_make says. */
shapecut_status sc_node_bind(const sc_signature *signature, const sc_workspace_source *workspaces,
                             const sc_hazards *hazards, sc_named_call *named, sc_problem *problem,
                             sc_binding *binding);

/* A problem with the sizes of its launch. */
sc_problem sc_node_problem(const sc_problem *planned, const sc_binding *binding);

#endif
