/* All the kernels of a context for one problem, in order, and what is asked of them. Plans and explanations
 * both start from it, so they cannot disagree. */
#ifndef SC_CANDIDATES_H
#define SC_CANDIDATES_H

#include "runtime/plan/context.h"

typedef struct {
    shapecut_objective objective; /* never SHAPECUT_DEFAULT_OBJECTIVE */
    bool require_tuned;
    sc_overrides overrides; /* those that govern the problem */
} sc_demands;

typedef struct {
    sc_kernel *kernel;
    int score; /* the oracle's */
} sc_scored_kernel;

typedef struct {
    const sc_device *device;
    sc_signature signature;
    sc_demands demands;
    bool one_kernel;         /* two kernels would sum in two orders, so a plan may hold only one */
    sc_scored_kernel *items; /* best first, and with those that cannot serve */
    size_t count;
    bool has_kernels;     /* some pack has code for the device, of whatever op */
    const sc_pack *newer; /* a pack some of whose rules were passed over, or NULL */
} sc_candidates;

/* `selection` is the caller's own, and may be NULL. Call sc_candidates_free whatever this returns. */
shapecut_status sc_candidates_make(shapecut_context *context, const sc_problem *problem,
                                   const shapecut_selection *selection, sc_candidates *candidates);
void sc_candidates_free(sc_candidates *candidates);

typedef struct {
    char text[512];
} sc_reason;

/* Whether the kernel has no place in a plan under `forced`. That and `why` may be NULL. */
bool sc_candidates_objects(const sc_candidates *candidates, const sc_kernel *kernel,
                           const sc_override *forced, sc_reason *why);

/* Whether a guard on a value that is known at this stage fails. `why` may be NULL. */
bool sc_guards_object(const sc_rule *rule, const sc_values *values, sc_stage known, sc_reason *why);

#endif
