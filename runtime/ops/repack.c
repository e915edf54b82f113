/* The typed calls of `repack`. Their operands are in the order of the schema. */
#include "runtime/base/sized.h"
#include "runtime/plan/plan.h"

shapecut_status shapecut_plan_repack(shapecut_context *context, const shapecut_repack_problem *problem,
                                     shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_repack_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_repack_problem, weights, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, "repack"));
    SC_TRY(sc_problem_set_number(&spelt, "n", given.n));
    SC_TRY(sc_problem_set_number(&spelt, "k", given.k));
    SC_TRY(sc_problem_set_if_given(&spelt, "weights", given.weights));
    return sc_plan_create(context, &spelt, NULL, plan);
}

static shapecut_status move(const shapecut_plan *plan, const shapecut_repack_args *given, bool inverse,
                            void *stream) {
    shapecut_repack_args args;
    SC_TRY(sc_plan_expect(plan, "repack"));
    SC_TRY(SC_READ_SIZED(shapecut_repack_args, to_bytes, given, &args));
    const sc_argument operands[] = {
        {.data = args.from, .bytes = args.from_bytes},
        {.data = args.to, .bytes = args.to_bytes},
    };
    return sc_plan_call(plan, &(sc_call){operands, .scalars = {inverse}, .scalars_given = 1}, stream);
}

shapecut_status shapecut_repack(const shapecut_plan *plan, const shapecut_repack_args *args, void *stream) {
    return move(plan, args, false, stream);
}

shapecut_status shapecut_restore(const shapecut_plan *plan, const shapecut_repack_args *args, void *stream) {
    return move(plan, args, true, stream);
}
