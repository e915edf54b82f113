/* In the measuring process: a fixture for each problem of a sequence, and the order of their launches. */
#ifndef SC_CYCLE_H
#define SC_CYCLE_H

#include "autotune/measure/client.h"
#include "autotune/measure/step_memory.h"
#include "autotune/measure/verify.h"

typedef struct {
    sc_problem problem;
    sc_buffers buffers; /* its own memory, on the device of the process */
    sc_fixture fixture;
    shapecut_plan *plan;    /* during sc_cycle_run */
    sc_strings verified[2]; /* in a step, the kernels that were right without outliers, and with them */
} sc_cycle_member;

/* Starts as {0}. Then the members get their problems, and `launches` its positions among them. */
typedef struct {
    SC_LIST(sc_cycle_member) members;
    SC_LIST(size_t) launches;
    size_t rounds;       /* cycles in the timed graph */
    sc_step_memory step; /* if the cycle is a step */
    int64_t context;     /* of that */
} sc_cycle;

/* Fixtures that are not `timed` have one copy of their inputs. Call sc_cycle_free whatever this returns. */
shapecut_status sc_cycle_prepare(sc_buffers *buffers, bool timed, sc_cycle *cycle);
void sc_cycle_free(sc_cycle *cycle);

typedef struct {
    const sc_rigour *rigour; /* NULL to verify nothing */
    double leader;
    sc_step_timing timing;
} sc_cycle_task;

/* Plans the problems in the context, verifies them, and times one cycle as sc_time does a launch. */
shapecut_status sc_cycle_run(sc_cycle *cycle, shapecut_context *context, const sc_cycle_task *task,
                             sc_result *result, sc_cycle_details *details);

/* If the verdict is SC_WRONG, puts the member's problem before the reason, and returns true. */
bool sc_cycle_blame(const sc_cycle_member *member, sc_result *result);

#endif
