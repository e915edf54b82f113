/* The typed calls of `convert` and `add`. Their operands are in the order of the schema. */
#include "runtime/base/sized.h"
#include "runtime/plan/plan.h"

shapecut_status shapecut_plan_convert(shapecut_context *context, const shapecut_convert_problem *problem,
                                      shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_convert_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_convert_problem, out, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, "convert"));
    SC_TRY(sc_problem_set_number(&spelt, "n", given.n));
    SC_TRY(sc_problem_set_if_given(&spelt, "dtype", given.dtype));
    SC_TRY(sc_problem_set_if_given(&spelt, "out", given.out));
    SC_TRY(sc_problem_set_if_given(&spelt, "fit", given.fit));
    return sc_plan_create(context, &spelt, NULL, plan);
}

shapecut_status shapecut_convert(const shapecut_plan *plan, const shapecut_convert_args *given,
                                 void *stream) {
    shapecut_convert_args args;
    SC_TRY(sc_plan_expect(plan, "convert"));
    SC_TRY(SC_READ_SIZED(shapecut_convert_args, y_bytes, given, &args));
    const sc_argument operands[] = {
        {.data = args.x, .stride = args.x_stride, .bytes = args.x_bytes},
        {.data = args.y, .stride = args.y_stride, .bytes = args.y_bytes},
    };
    return sc_plan_call(plan, &(sc_call){operands, .sizes = {args.batch}, .sizes_given = 1}, stream);
}

static shapecut_status plan_and_run(shapecut_context *context, const char *op,
                                    const shapecut_argument *arguments, size_t count, void *stream) {
    shapecut_plan *plan = NULL;
    SC_TRY(shapecut_plan_op(context, op, arguments, count, NULL, &plan));
    const shapecut_status status = shapecut_run(plan, arguments, count, stream);
    shapecut_plan_destroy(plan);
    return status;
}

shapecut_status shapecut_copy(shapecut_context *context, const shapecut_tensor *from,
                              const shapecut_tensor *to, void *stream) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", from), SHAPECUT_OPERAND("y", to)};
    return plan_and_run(context, "convert", arguments, SC_COUNT(arguments), stream);
}

shapecut_status shapecut_add(shapecut_context *context, const shapecut_tensor *a, const shapecut_tensor *b,
                             const shapecut_tensor *to, void *stream) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", a), SHAPECUT_OPERAND("addend", b),
                                           SHAPECUT_OPERAND("y", to)};
    return plan_and_run(context, "add", arguments, SC_COUNT(arguments), stream);
}
