/* In the measuring process: a fixture for each problem of a sequence, and the order of their launches. */
#ifndef SC_CYCLE_H
#define SC_CYCLE_H

#include "autotune/measure/verify.h"
#include "gen/shapes/sequence.h"

typedef struct {
    sc_problem problem;
    sc_buffers buffers; /* its own memory, on the device of the process */
    sc_fixture fixture;
    shapecut_plan *plan; /* during sc_cycle_run */
} sc_cycle_member;

/* Starts as {0}. Then the members get their problems, and `launches` its positions among them. */
typedef struct {
    SC_LIST(sc_cycle_member) members;
    SC_LIST(size_t) launches;
    size_t rounds; /* cycles in the timed graph */
} sc_cycle;

/* Call sc_cycle_free whatever this returns. */
shapecut_status sc_cycle_prepare(sc_buffers *buffers, sc_cycle *cycle);
void sc_cycle_free(sc_cycle *cycle);

/* Plans the problems in the context, verifies them unless `rigour` is NULL, and times one cycle as sc_time
 * does a launch. Appends the name of each problem's kernel. */
shapecut_status sc_cycle_run(sc_cycle *cycle, shapecut_context *context, const sc_rigour *rigour,
                             double leader, sc_result *result, sc_strings *kernels);

#endif
