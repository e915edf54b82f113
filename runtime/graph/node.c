#include "runtime/graph/node.h"

/* On a stream of its own, since the caller may be capturing any other. */
static shapecut_status clear(const sc_device *device, void *memory, size_t bytes) {
    void *stream = NULL;
    SC_TRY(device->driver->stream_create(device, &stream));
    shapecut_status status = device->driver->fill(device, memory, 0, bytes, stream);
    if (status == SHAPECUT_OK)
        status = device->driver->synchronise(device, stream);
    device->driver->stream_destroy(device, stream);
    return status;
}

static shapecut_status add_workspace(const sc_device *device, const sc_signature *signature, int index,
                                     const sc_values *values, sc_named_call *named, sc_node *node) {
    const sc_op *op = signature->problem.op;
    const sc_operand *operand = &op->operands[index];
    const sc_format *format = &signature->types[index];
    const int64_t count = sc_op_evaluate(op, &operand->shape[0], values);
    shapecut_tensor tensor = {.size = sizeof tensor, .dims = 1, .shape = {count}, .strides = {1}};
    if (sc_shape_check(1, &count, &(uint64_t){0}) != SHAPECUT_OK)
        return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", operand->name);
    if (!count)
        return SHAPECUT_OK;
    SC_TRY(device->driver->allocate(device, sc_format_bytes(format, count), &tensor.data));
    node->workspaces[index] = tensor.data;
    if (operand->access == SHAPECUT_ZEROED)
        SC_TRY(clear(device, tensor.data, sc_format_bytes(format, count)));
    named->operands[index] = (sc_argument){.data = tensor.data, .view = &named->views[index]};
    return sc_view_of(operand->name, &tensor, format, &named->views[index]);
}

static shapecut_status add_workspaces(const sc_device *device, const sc_signature *signature,
                                      sc_named_call *named, sc_node *node) {
    const sc_op *op = signature->problem.op;
    sc_values values;
    SC_TRY(sc_bind_sizes(signature, &named->call, &values));
    for (int i = 0; i < op->operand_count; i++)
        if (sc_operand_is_workspace(&op->operands[i]) && !named->operands[i].view &&
            sc_bind_takes(signature, i, &values))
            SC_TRY(add_workspace(device, signature, i, &values, named, node));
    return SHAPECUT_OK;
}

/* The call is bound twice: what it reads decides the launch mode, which is part of the plan's problem. */
shapecut_status sc_node_make(shapecut_context *context, sc_problem *problem,
                             const shapecut_argument *arguments, size_t count, const sc_hazards *hazards,
                             sc_node *node) {
    const unsigned open_launch = sc_problem_bit(problem, "launch") & ~problem->given;
    if (sc_problem_is(problem, "launch", "chained"))
        return sc_invalid("a graph chains an op wherever that is safe; leave out launch=chained");
    sc_signature signature;
    sc_named_call named;
    SC_TRY(sc_call_infer_keys(arguments, count, problem));
    SC_TRY(sc_problem_finish(problem));
    SC_TRY(sc_context_signature(context, problem, &signature));
    SC_TRY(sc_call_read(&signature, arguments, count, &named));
    SC_TRY(add_workspaces(&context->device, &signature, &named, node));
    SC_TRY(sc_bind(&signature, &named.call, &node->binding));
    if (open_launch && hazards && !sc_hazards_meet(hazards, problem->op, &node->binding))
        SC_TRY(sc_problem_set_launch(problem, SHAPECUT_CHAINED));
    SC_TRY(sc_plan_create(context, problem, NULL, &node->plan));
    SC_TRY(sc_bind(&node->plan->signature, &named.call, &node->binding));
    return sc_plan_label(node->plan, &node->binding, &(const char *){NULL}); /* so that a kernel takes it */
}

void sc_node_free(const sc_device *device, sc_node *node) {
    for (int i = 0; i < SC_MAX_OPERANDS; i++)
        if (node->workspaces[i])
            device->driver->release(device, node->workspaces[i]);
    shapecut_plan_destroy(node->plan);
}

sc_spelling sc_node_spell(const sc_node *node) {
    sc_problem problem = node->plan->signature.problem;
    const sc_op *op = problem.op;
    for (int i = 0; i < op->size_count; i++) {
        const uint64_t rest = i == op->batch ? node->binding.rows_left : 0;
        sc_problem_put_number(&problem, op->sizes[i].name,
                              (int64_t)(node->binding.values.slots[op->sizes[i].slot] + rest));
    }
    return sc_problem_spell(&problem);
}
