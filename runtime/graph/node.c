#include "runtime/graph/node.h"

shapecut_status sc_node_finish_problem(sc_problem *problem, const shapecut_argument *arguments,
                                       size_t count) {
    if (sc_problem_is(problem, "launch", "chained"))
        return sc_invalid("a graph chains an op wherever that is safe; leave out launch=chained");
    SC_TRY(sc_call_infer_keys(arguments, count, problem));
    return sc_problem_finish(problem);
}

static shapecut_status add_workspace(const sc_signature *signature, const sc_workspace_source *source,
                                     int index, const sc_values *values, sc_named_call *named) {
    const sc_op *op = signature->problem.op;
    const sc_operand *operand = &op->operands[index];
    const sc_format *format = &signature->types[index];
    const int64_t count = sc_op_evaluate(op, &operand->shape[0], values);
    shapecut_tensor tensor = {.size = sizeof tensor, .dims = 1, .shape = {count}, .strides = {1}};
    if (sc_shape_check(1, &count, &(uint64_t){0}) != SHAPECUT_OK)
        return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", operand->name);
    if (!count)
        return SHAPECUT_OK;
    SC_TRY(source->provide(source->state, operand, index, sc_format_bytes(format, count), &tensor.data));
    named->operands[index] = (sc_argument){.data = tensor.data, .view = &named->views[index]};
    return sc_view_of(operand->name, &tensor, format, &named->views[index]);
}

shapecut_status sc_node_bind(const sc_signature *signature, const sc_workspace_source *workspaces,
                             const sc_hazards *hazards, sc_named_call *named, sc_problem *problem,
                             sc_binding *binding) {
    const sc_op *op = problem->op;
    sc_values values;
    SC_TRY(sc_bind_sizes(signature, &named->call, &values));
    for (int i = 0; i < op->operand_count; i++)
        if (sc_operand_is_workspace(&op->operands[i]) && !named->operands[i].view &&
            sc_bind_takes(signature, i, &values))
            SC_TRY(add_workspace(signature, workspaces, i, &values, named));
    SC_TRY(sc_bind(signature, &named->call, binding));
    const unsigned open_launch = sc_problem_bit(problem, "launch") & ~problem->given;
    if (open_launch && hazards && !sc_hazards_meet(hazards, op, binding))
        return sc_problem_set_launch(problem, SHAPECUT_CHAINED);
    return SHAPECUT_OK;
}

typedef struct {
    const sc_device *device;
    const sc_shared *shared; /* or NULL */
    sc_node *node;
} allocator;

static shapecut_status borrow_or_allocate(void *state, const sc_operand *operand, int index, size_t bytes,
                                          void **memory) {
    const allocator *from = state;
    if (from->shared && from->shared->workspaces[index].bytes >= bytes) {
        *memory = from->shared->workspaces[index].memory;
        return SHAPECUT_OK;
    }
    SC_TRY(from->device->driver->allocate(from->device, bytes, memory));
    from->node->workspaces[index] = (sc_workspace){*memory, bytes};
    return operand->access == SHAPECUT_ZEROED ? sc_device_clear(from->device, *memory, bytes) : SHAPECUT_OK;
}

/* The call is bound twice: what it reads decides the launch mode, which is part of the plan's problem. */
shapecut_status sc_node_make(shapecut_context *context, sc_problem *problem,
                             const shapecut_argument *arguments, size_t count, const sc_hazards *hazards,
                             const sc_sharing *sharing, sc_node *node) {
    sc_signature signature;
    sc_named_call named;
    SC_TRY(sc_node_finish_problem(problem, arguments, count));
    SC_TRY(sc_context_signature(context, problem, &signature));
    SC_TRY(sc_call_read(&signature, arguments, count, &named));
    const sc_shared *shared = sharing ? sc_sharing_find(sharing, problem) : NULL;
    const sc_workspace_source workspaces = {borrow_or_allocate, &(allocator){&context->device, shared, node}};
    SC_TRY(sc_node_bind(&signature, &workspaces, hazards, &named, problem, &node->binding));
    node->plan = shared ? shared->plans[sc_problem_is(problem, "launch", "chained")] : NULL;
    node->owns_plan = !node->plan;
    if (node->owns_plan)
        SC_TRY(sc_plan_create(context, problem, NULL, &node->plan));
    SC_TRY(sc_bind(&node->plan->signature, &named.call, &node->binding));
    return sc_plan_label(node->plan, &node->binding, &(const char *){NULL}); /* so that a kernel takes it */
}

void sc_node_free(const sc_device *device, sc_node *node) {
    for (int i = 0; i < SC_MAX_OPERANDS; i++)
        if (node->workspaces[i].memory)
            device->driver->release(device, node->workspaces[i].memory);
    if (node->owns_plan)
        shapecut_plan_destroy(node->plan);
}

/* An op that waits first is trusted to outlast all before it, which it would not do beside another. */
bool sc_nodes_are_siblings(const sc_node *first, const sc_node *second) {
    const sc_problem *a = &first->plan->signature.problem, *b = &second->plan->signature.problem;
    return a->op == b->op && !a->op->waits_first && sc_problem_is(a, "launch", "chained") &&
           sc_problem_is(b, "launch", "chained") && first->binding.present & second->binding.present & 1U &&
           first->binding.covers[0].address == second->binding.covers[0].address &&
           !sc_calls_conflict(a->op, &first->binding, &second->binding);
}

sc_problem sc_node_problem(const sc_problem *planned, const sc_binding *binding) {
    sc_problem problem = *planned;
    const sc_op *op = problem.op;
    for (int i = 0; i < op->size_count; i++) {
        const uint64_t rest = i == op->batch ? binding->rows_left : 0;
        sc_problem_put_number(&problem, op->sizes[i].name,
                              (int64_t)(binding->values.slots[op->sizes[i].slot] + rest));
    }
    return problem;
}
