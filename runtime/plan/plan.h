/* A problem's loaded kernels, in the order in which a launch tries them. */
#ifndef SC_PLAN_H
#define SC_PLAN_H

#include "runtime/plan/candidates.h"
#include "runtime/plan/untuned_log.h"
#include "runtime/schema/bind.h"

/* A kernel that a launch tries. */
typedef struct {
    sc_kernel *kernel;
    const sc_override *forced; /* or NULL */
    sc_open_guards guards;
} sc_attempt;

struct shapecut_plan {
    const sc_device *device;
    sc_signature signature;
    bool chained;
    sc_demands demands;
    sc_sighting *sighting; /* NULL unless untuned launches are recorded */
    size_t attempt_count;
    sc_attempt attempts[]; /* those of each override together */
};

/* Finishes the problem, whose other keys get their defaults. `selection` is the caller's own, and may be
 * NULL. */
shapecut_status sc_plan_create(shapecut_context *context, sc_problem *problem,
                               const shapecut_selection *selection, shapecut_plan **plan);

/* A plan that can choose but not launch, since its kernels may not be loaded. */
shapecut_status sc_plan_outline(const sc_candidates *candidates, shapecut_plan **plan);

/* Refuses a plan that is NULL or was made for another op. */
shapecut_status sc_plan_expect(const shapecut_plan *plan, const char *op);

shapecut_status sc_plan_choose(const shapecut_plan *plan, const sc_values *values, const sc_kernel **kernel);

/* Both take a call that sc_bind has checked. The first may use up its values. */
shapecut_status sc_plan_launch(const shapecut_plan *plan, sc_binding *binding, void *stream);
shapecut_status sc_plan_label(const shapecut_plan *plan, const sc_binding *binding, const char **kernel);

/* Binds and launches. */
shapecut_status sc_plan_call(const shapecut_plan *plan, const sc_call *call, void *stream);

#endif
