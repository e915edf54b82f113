/* Lets a graph's ops of one problem use one plan and one set of workspaces, which the first of them owns.
 *
 * That is safe because no kernel touches a workspace before the kernels ahead of it have ended. */
#ifndef SC_SHARING_H
#define SC_SHARING_H

#include "runtime/schema/problem.h"

typedef struct {
    void *memory;
    size_t bytes;
} sc_workspace;

typedef struct {
    sc_problem problem;      /* in its plain mode */
    shapecut_plan *plans[2]; /* for each shapecut_launch, or NULL */
    sc_workspace workspaces[SC_MAX_OPERANDS];
} sc_shared;

/* Starts as {0}. */
typedef struct {
    void *problems; /* a search tree */
} sc_sharing;

/* What earlier ops of a finished problem have offered, in either launch mode; or NULL. */
const sc_shared *sc_sharing_find(const sc_sharing *sharing, const sc_problem *problem);

/* Workspaces with no memory are passed over. */
shapecut_status sc_sharing_offer(sc_sharing *sharing, const sc_problem *problem, shapecut_plan *plan,
                                 const sc_workspace workspaces[SC_MAX_OPERANDS]);

void sc_sharing_clear(sc_sharing *sharing);

#endif
