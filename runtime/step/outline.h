/* The problems that a step would launch, found with no device and no memory. Ops are those that the process
 * knows. */
#ifndef SC_OUTLINE_H
#define SC_OUTLINE_H

#include "runtime/schema/signature.h"
#include "runtime/step/program.h"

typedef struct {
    const sc_format *formats;
    size_t format_count;
    /* `op` is NULL for a problem of loading. A failure ends the walk. */
    shapecut_status (*visit)(void *state, const sc_problem *problem, const sc_program_op *op);
    void *state;
    bool nothing_fits; /* in the graph, the weights that loading would pack without loss stay as they are */
} sc_outliner;

/* Visits the launches of the graph that shapecut_step_record would make, in order, each with its batch, its
 * context and its launch mode. Every call is checked against its op's schema. */
shapecut_status sc_outline_graph(const sc_program *program, const char *parts, int64_t rows, int64_t context,
                                 const sc_outliner *outliner);

/* Visits the problems that loading the weights plans, at batch 1 and with repeats. */
shapecut_status sc_outline_loading(const sc_program *program, const sc_outliner *outliner);

#endif
