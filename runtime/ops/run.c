/* The public calls that take any op. */
#include "runtime/base/sized.h"
#include "runtime/plan/plan.h"

shapecut_status shapecut_plan_op(shapecut_context *context, const char *problem,
                                 const shapecut_argument *arguments, size_t count,
                                 const shapecut_selection *selection, shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    sc_problem inferred;
    SC_TRY(sc_context_read_problem(context, problem, &inferred));
    SC_TRY(sc_call_infer_keys(arguments, count, &inferred));
    return sc_plan_create(context, &inferred, selection, plan);
}

static shapecut_status read_call(const shapecut_plan *plan, const shapecut_argument *arguments, size_t count,
                                 sc_named_call *named) {
    return plan ? sc_call_read(&plan->signature, arguments, count, named) : sc_invalid("the plan is NULL");
}

shapecut_status shapecut_run(const shapecut_plan *plan, const shapecut_argument *arguments, size_t count,
                             void *stream) {
    sc_named_call named;
    SC_TRY(read_call(plan, arguments, count, &named));
    return sc_plan_call(plan, &named.call, stream);
}

shapecut_status shapecut_run_kernel(const shapecut_plan *plan, const shapecut_argument *arguments,
                                    size_t count, const char **kernel) {
    sc_named_call named;
    sc_binding binding;
    SC_TRY(read_call(plan, arguments, count, &named));
    SC_TRY(sc_bind(&plan->signature, &named.call, &binding));
    return sc_plan_label(plan, &binding, kernel);
}

size_t shapecut_operand_count(const shapecut_plan *plan) {
    return plan ? (size_t)plan->signature.problem.op->operand_count : 0;
}

shapecut_status shapecut_describe_operand(const shapecut_plan *plan, const shapecut_argument *arguments,
                                          size_t count, size_t index, shapecut_operand *operand) {
    sc_named_call named;
    sc_values values;
    SC_TRY(sc_check_sized("shapecut_operand", operand,
                          SC_SIZE_THROUGH(shapecut_operand, shape[SHAPECUT_MAX_DIMS - 1])));
    SC_TRY(read_call(plan, arguments, count, &named));
    const sc_signature *signature = &plan->signature;
    const sc_op *op = signature->problem.op;
    if (index >= shapecut_operand_count(plan))
        return sc_invalid("%s has %d operands, so none has the index %zu", op->name, op->operand_count,
                          index);
    SC_TRY(sc_bind_sizes(signature, &named.call, &values));
    const sc_operand *own = &op->operands[index];
    int64_t extents[2 * SC_VIEW_DIMS];
    shapecut_operand described = {
        .name = own->name,
        .access = own->access,
        .required = !own->optional && sc_bind_takes(signature, (int)index, &values),
        .type = signature->types[index].name,
        .dims = sc_call_shape(op, &named.call, own, &values, extents),
    };
    for (int64_t i = 0; i < described.dims; i++)
        described.shape[i] = extents[described.dims - 1 - i];
    sc_write_sized(&described, sizeof described, operand);
    return SHAPECUT_OK;
}
