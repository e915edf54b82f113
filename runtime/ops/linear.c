/* The typed calls of `linear`. */
#include "runtime/base/sized.h"
#include "runtime/plan/plan.h"

shapecut_status shapecut_plan_linear(shapecut_context *context, const shapecut_linear_problem *problem,
                                     shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_linear_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_linear_problem, selection, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, "linear"));
    SC_TRY(sc_problem_set_number(&spelt, "n", given.n));
    SC_TRY(sc_problem_set_number(&spelt, "k", given.k));
    SC_TRY(sc_problem_set_number(&spelt, "bias", given.bias != 0));
    SC_TRY(sc_problem_set_number(&spelt, "residual", given.residual != 0));
    SC_TRY(sc_problem_set_launch(&spelt, given.launch));
    const char *const words[][2] = {
        {"dtype", given.dtype},   {"weights", given.weights},   {"out", given.out},
        {"scales", given.scales}, {"layout", given.layout},     {"norm", given.norm},
        {"glu", given.glu},       {"rounding", given.rounding},
    };
    for (size_t i = 0; i < SC_COUNT(words); i++)
        SC_TRY(sc_problem_set_if_given(&spelt, words[i][0], words[i][1]));
    return sc_plan_create(context, &spelt, given.selection, plan);
}

/* The operands are in the order of the schema. */
static shapecut_status bind(const shapecut_plan *plan, const shapecut_linear_args *given,
                            sc_binding *binding) {
    shapecut_linear_args args;
    SC_TRY(sc_plan_expect(plan, "linear"));
    SC_TRY(SC_READ_SIZED(shapecut_linear_args, residual_stride, given, &args));
    const sc_argument operands[] = {
        {.data = args.x, .stride = args.x_stride},
        {.data = args.w, .stride = args.w_stride, .bytes = args.w_bytes},
        {.data = args.bias},
        {.data = args.scales},
        {.data = args.norm_weight},
        {.data = args.w_up, .stride = args.w_stride, .bytes = args.w_bytes},
        {.data = args.bias_up},
        {.data = args.scales_up},
        {.data = args.residual, .stride = args.residual_stride},
        {.data = args.y, .stride = args.y_stride},
    };
    const sc_call call = {operands, .sizes = {args.batch}, .scalars = {args.epsilon}, .sizes_given = 1,
                          .scalars_given = 1};
    return sc_bind(&plan->signature, &call, binding);
}

shapecut_status shapecut_linear(const shapecut_plan *plan, const shapecut_linear_args *args, void *stream) {
    sc_binding binding;
    SC_TRY(bind(plan, args, &binding));
    return sc_plan_launch(plan, &binding, stream);
}

shapecut_status shapecut_linear_kernel(const shapecut_plan *plan, const shapecut_linear_args *args,
                                       const char **kernel) {
    sc_binding binding;
    SC_TRY(bind(plan, args, &binding));
    return sc_plan_label(plan, &binding, kernel);
}
