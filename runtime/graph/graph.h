/* A sequence of ops, recorded once and then launched as one. */
#ifndef SC_GRAPH_H
#define SC_GRAPH_H

#include "runtime/schema/problem.h"

/* As shapecut_graph_op, for a problem that has been begun. */
shapecut_status sc_graph_add_problem(shapecut_graph *graph, sc_problem *problem,
                                     const shapecut_argument *arguments, size_t count);

#endif
