/* The typed calls of `glu` and `glu_backward`. Their operands are in the order of the schema. */
#include "runtime/base/sized.h"
#include "runtime/plan/plan.h"

static shapecut_status plan_op(const char *op, shapecut_context *context, const shapecut_glu_problem *problem,
                               shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_glu_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_glu_problem, launch, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, op));
    SC_TRY(sc_problem_set_number(&spelt, "n", given.n));
    SC_TRY(sc_problem_set_if_given(&spelt, "dtype", given.dtype));
    SC_TRY(sc_problem_set_if_given(&spelt, "act", given.act));
    SC_TRY(sc_problem_set_launch(&spelt, given.launch));
    return sc_plan_create(context, &spelt, NULL, plan);
}

shapecut_status shapecut_plan_glu(shapecut_context *context, const shapecut_glu_problem *problem,
                                  shapecut_plan **plan) {
    return plan_op("glu", context, problem, plan);
}

shapecut_status shapecut_plan_glu_backward(shapecut_context *context, const shapecut_glu_problem *problem,
                                           shapecut_plan **plan) {
    return plan_op("glu_backward", context, problem, plan);
}

shapecut_status shapecut_glu(const shapecut_plan *plan, const shapecut_glu_args *given, void *stream) {
    shapecut_glu_args args;
    SC_TRY(sc_plan_expect(plan, "glu"));
    SC_TRY(SC_READ_SIZED(shapecut_glu_args, y_stride, given, &args));
    const sc_argument operands[] = {
        {.data = args.value, .stride = args.value_stride},
        {.data = args.gate, .stride = args.gate_stride},
        {.data = args.y, .stride = args.y_stride},
    };
    return sc_plan_call(plan, &(sc_call){operands, .sizes = {args.batch}, .sizes_given = 1}, stream);
}

shapecut_status shapecut_glu_backward(const shapecut_plan *plan, const shapecut_glu_backward_args *given,
                                      void *stream) {
    shapecut_glu_backward_args args;
    SC_TRY(sc_plan_expect(plan, "glu_backward"));
    SC_TRY(SC_READ_SIZED(shapecut_glu_backward_args, gate_grad_stride, given, &args));
    const sc_argument operands[] = {
        {.data = args.value, .stride = args.value_stride},
        {.data = args.gate, .stride = args.gate_stride},
        {.data = args.y_grad, .stride = args.y_grad_stride},
        {.data = args.value_grad, .stride = args.value_grad_stride},
        {.data = args.gate_grad, .stride = args.gate_grad_stride},
    };
    return sc_plan_call(plan, &(sc_call){operands, .sizes = {args.batch}, .sizes_given = 1}, stream);
}
