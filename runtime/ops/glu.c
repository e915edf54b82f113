#include "runtime/ops/glu.h"

#include "runtime/base/operand.h"
#include "runtime/base/sized.h"

enum { MOST_OPERANDS = 5 };

typedef struct {
    sc_slot slot;
    const void *address;
    int64_t stride;
} given_rows;

static shapecut_status plan_op(const char *op, shapecut_context *context, const shapecut_glu_problem *problem,
                               shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_glu_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_glu_problem, launch, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, op));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_N, given.n));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_DTYPE, given.dtype));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_ACT, given.act));
    SC_TRY(sc_problem_set_launch(&spelt, given.launch));
    SC_TRY(sc_problem_finish(&spelt));
    return sc_plan_create(context, &spelt, plan);
}

shapecut_status shapecut_plan_glu(shapecut_context *context, const shapecut_glu_problem *problem,
                                  shapecut_plan **plan) {
    return plan_op("glu", context, problem, plan);
}

shapecut_status shapecut_plan_glu_backward(shapecut_context *context, const shapecut_glu_problem *problem,
                                           shapecut_plan **plan) {
    return plan_op("glu_backward", context, problem, plan);
}

/* The operands after the first `inputs` are outputs. */
static shapecut_status bind(const shapecut_plan *plan, int64_t batch, const given_rows *given, size_t count,
                            size_t inputs, sc_values *values) {
    SC_TRY(sc_operand_check_batch(batch));
    *values = plan->values;
    sc_values_set_batch(values, (uint64_t)batch);
    sc_operand operands[MOST_OPERANDS];
    for (size_t i = 0; i < count; i++) {
        SC_TRY(sc_operand_describe(sc_slot_name(given[i].slot), given[i].address, &plan->formats.x, batch,
                                   plan->problem.n, given[i].stride, &operands[i]));
        sc_operand_bind(&operands[i], given[i].slot, values);
        for (size_t j = 0; i >= inputs && j < i; j++)
            SC_TRY(j < inputs ? sc_operand_check_same_or_apart(&operands[i], &operands[j])
                              : sc_operand_check_apart(&operands[i], &operands[j]));
    }
    return SHAPECUT_OK;
}

shapecut_status sc_glu_bind(const shapecut_plan *plan, const shapecut_glu_args *given, sc_values *values) {
    shapecut_glu_args args;
    SC_TRY(sc_plan_expect(plan, "glu"));
    SC_TRY(SC_READ_SIZED(shapecut_glu_args, y_stride, given, &args));
    const given_rows rows[] = {{SC_SLOT_VALUE, args.value, args.value_stride},
                               {SC_SLOT_GATE, args.gate, args.gate_stride},
                               {SC_SLOT_Y, args.y, args.y_stride}};
    return bind(plan, args.batch, rows, SC_COUNT(rows), 2, values);
}

shapecut_status sc_glu_backward_bind(const shapecut_plan *plan, const shapecut_glu_backward_args *given,
                                     sc_values *values) {
    shapecut_glu_backward_args args;
    SC_TRY(sc_plan_expect(plan, "glu_backward"));
    SC_TRY(SC_READ_SIZED(shapecut_glu_backward_args, gate_grad_stride, given, &args));
    const given_rows rows[] = {{SC_SLOT_VALUE, args.value, args.value_stride},
                               {SC_SLOT_GATE, args.gate, args.gate_stride},
                               {SC_SLOT_Y_GRAD, args.y_grad, args.y_grad_stride},
                               {SC_SLOT_VALUE_GRAD, args.value_grad, args.value_grad_stride},
                               {SC_SLOT_GATE_GRAD, args.gate_grad, args.gate_grad_stride}};
    return bind(plan, args.batch, rows, SC_COUNT(rows), 3, values);
}

shapecut_status shapecut_glu(const shapecut_plan *plan, const shapecut_glu_args *args, void *stream) {
    sc_values values;
    SC_TRY(sc_glu_bind(plan, args, &values));
    return values.slots[SC_SLOT_ELEMENTS] ? sc_plan_launch(plan, &values, stream) : SHAPECUT_OK;
}

shapecut_status shapecut_glu_backward(const shapecut_plan *plan, const shapecut_glu_backward_args *args,
                                      void *stream) {
    sc_values values;
    SC_TRY(sc_glu_backward_bind(plan, args, &values));
    return values.slots[SC_SLOT_ELEMENTS] ? sc_plan_launch(plan, &values, stream) : SHAPECUT_OK;
}
