/* A sequence of ops, recorded once and then launched as one. */
#ifndef SC_GRAPH_H
#define SC_GRAPH_H

#include "runtime/graph/sharing.h"

/* As shapecut_graph_op, for a problem that has been begun. */
shapecut_status sc_graph_add_problem(shapecut_graph *graph, sc_problem *problem,
                                     const shapecut_argument *arguments, size_t count);

/* As shapecut_graph_op, but with the plans and workspaces of the graph's earlier ops that had this `sharing`.
 */
shapecut_status sc_graph_add_shared(shapecut_graph *graph, const char *problem,
                                    const shapecut_argument *arguments, size_t count, sc_sharing *sharing);

const shapecut_context *sc_graph_context(const shapecut_graph *graph);

#endif
