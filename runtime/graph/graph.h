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

/* For the tuner, which captures a graph's launches itself. The graph need not be finished. */
size_t sc_graph_count(const shapecut_graph *graph);
shapecut_status sc_graph_kernel(const shapecut_graph *graph, size_t index, const char **label);
/* `skipped` has a flag for each launch, or is NULL. */
shapecut_status sc_graph_launch_each(const shapecut_graph *graph, const bool *skipped, void *stream);

#endif
