/* The host side of `repack`. */
#include "runtime/base/operand.h"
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
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_N, given.n));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_K, given.k));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_WEIGHTS, given.weights));
    SC_TRY(sc_problem_finish(&spelt));
    return sc_plan_create(context, &spelt, plan);
}

static shapecut_status move(const shapecut_plan *plan, const shapecut_repack_args *given, bool inverse,
                            void *stream) {
    shapecut_repack_args args;
    SC_TRY(sc_plan_expect(plan, "repack"));
    SC_TRY(SC_READ_SIZED(shapecut_repack_args, to_bytes, given, &args));
    const sc_format *format = &plan->formats.w;
    const int64_t n = plan->problem.n, k = plan->problem.k;
    sc_operand from, to;
    SC_TRY(sc_operand_describe("from", args.from, format, n, k, 0, &from));
    SC_TRY(sc_operand_describe("to", args.to, format, n, k, 0, &to));
    SC_TRY(sc_operand_check_size(&from, format, args.from_bytes));
    SC_TRY(sc_operand_check_size(&to, format, args.to_bytes));
    SC_TRY(sc_operand_check_apart(&to, &from));
    sc_values values = plan->values;
    values.slots[SC_SLOT_ELEMENTS] = (uint64_t)n * (uint64_t)k;
    values.slots[SC_SLOT_INVERSE] = inverse;
    values.slots[SC_SLOT_X] = inverse ? to.address : from.address;
    values.slots[SC_SLOT_Y] = inverse ? from.address : to.address;
    values.slots[SC_SLOT_X_STRIDE] = from.stride;
    return from.span ? sc_plan_launch(plan, &values, stream) : SHAPECUT_OK;
}

shapecut_status shapecut_repack(const shapecut_plan *plan, const shapecut_repack_args *args, void *stream) {
    return move(plan, args, false, stream);
}

shapecut_status shapecut_restore(const shapecut_plan *plan, const shapecut_repack_args *args, void *stream) {
    return move(plan, args, true, stream);
}
