#include "runtime/schema/call.h"

#include "runtime/base/sized.h"

#include <string.h>

/* The elements of the array are as large as the first says, and are read from the first on. */
static shapecut_status read_argument(const shapecut_argument *arguments, size_t index,
                                     shapecut_argument *argument) {
    const shapecut_argument *given =
        index ? (const void *)((const char *)arguments + index * arguments->size) : arguments;
    SC_TRY(SC_READ_SIZED(shapecut_argument, number, given, argument));
    return argument->name ? SHAPECUT_OK : sc_invalid("argument %zu has no name", index);
}

static void say_names(const sc_op *op, const shapecut_argument *argument) {
    if (!argument->tensor && sc_op_operand(op, argument->name) != SC_NONE) {
        sc_set_error("%s is an operand, but its tensor is NULL", argument->name);
        return;
    }
    const int count = argument->tensor ? op->operand_count : op->scalar_count;
    sc_set_error("%s has no %s '%.40s'; it has%s", op->name, argument->tensor ? "operand" : "scalar",
                 argument->name, count ? "" : " none");
    for (int i = 0; i < count; i++)
        sc_set_error("%s%s %s", shapecut_last_error(), i ? "," : "",
                     argument->tensor ? op->operands[i].name : op->scalars[i].name);
}

#define refuse_name(op, argument) (say_names(op, argument), SHAPECUT_ERROR_INVALID)

static shapecut_status read_operand(const sc_op *op, const shapecut_argument *argument, int *index,
                                    shapecut_tensor *tensor) {
    *index = sc_op_operand(op, argument->name);
    if (*index < 0)
        return refuse_name(op, argument);
    const shapecut_status status = sc_tensor_read(argument->tensor, tensor);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", argument->name);
}

/* The extent in a tensor of one of the operand's dimensions, other than a batch; or -1 if it has none. A
 * dense operand of one dimension may have any shape. */
static int64_t extent_of(const sc_operand *operand, int dimension, const shapecut_tensor *tensor) {
    const int64_t at = tensor->dims - operand->rank + dimension;
    if (operand->rank > 1 || operand->layout != SC_DENSE)
        return at < 0 ? -1 : tensor->shape[at];
    int64_t count = 1;
    for (int64_t i = 0; i < tensor->dims; i++)
        count *= tensor->shape[i];
    return count;
}

static bool is_open(const sc_problem *problem, int key, sc_key_kind kind) {
    return key >= 0 && key < problem->op->key_count && problem->op->keys[key].kind == kind &&
           !(problem->given & 1U << key);
}

/* A flag that shares its name with an operand says whether that is there. */
static shapecut_status infer_from(const sc_operand *operand, const shapecut_tensor *tensor,
                                  sc_problem *problem) {
    const sc_op *op = problem->op;
    if (is_open(problem, operand->type_key, SC_FORMAT))
        SC_TRY(sc_problem_set(problem, operand->type, tensor->type));
    if (is_open(problem, sc_op_key(op, operand->name), SC_FLAG))
        SC_TRY(sc_problem_set_number(problem, operand->name, 1));
    for (int i = 0; i < operand->rank && !sc_operand_is_workspace(operand); i++) {
        const int key = sc_expression_slot(&op->terms, operand->shape[i].root) - SC_FIRST_KEY_SLOT;
        const bool wanted = is_open(problem, key, SC_DIMENSION) ||
                            (is_open(problem, key, SC_TUNED_SIZE) && !op->keys[key].fallback);
        if (wanted && extent_of(operand, i, tensor) >= 0)
            SC_TRY(sc_problem_set_number(problem, op->keys[key].name, extent_of(operand, i, tensor)));
    }
    return SHAPECUT_OK;
}

/* Operands are taken in the schema's order, so that the order of the arguments cannot change a message. */
shapecut_status sc_call_infer_keys(const shapecut_argument *arguments, size_t count, sc_problem *problem) {
    for (int wanted = 0; wanted < problem->op->operand_count; wanted++)
        for (size_t i = 0; i < count; i++) {
            shapecut_argument argument;
            shapecut_tensor tensor;
            int index = SC_NONE;
            SC_TRY(read_argument(arguments, i, &argument));
            if (!argument.tensor && sc_op_operand(problem->op, argument.name) != SC_NONE)
                return refuse_name(problem->op, &argument);
            if (argument.tensor)
                SC_TRY(read_operand(problem->op, &argument, &index, &tensor));
            if (index == wanted)
                SC_TRY(infer_from(&problem->op->operands[index], &tensor, problem));
        }
    return SHAPECUT_OK;
}

static void give_size(sc_call *call, int index, int64_t value) {
    if (!(call->sizes_given & 1U << index))
        call->sizes[index] = value;
    call->sizes_given |= 1U << index;
}

/* The first operand that shows a size gives it. sc_bind then holds the others to it. */
static void take_sizes(const sc_op *op, const sc_operand *operand, const sc_view *view, sc_call *call) {
    const int inner = operand->rank - operand->batched;
    if (view->dims < inner || sc_operand_is_workspace(operand))
        return;
    if (operand->batched && !(call->sizes_given & 1U << op->batch)) {
        int64_t batch = 1;
        call->batch_dims = view->dims - inner;
        for (int i = 0; i < call->batch_dims; i++)
            batch *= call->batch_extents[i] = view->extents[inner + i];
        give_size(call, op->batch, batch);
    }
    const bool counted = operand->rank == 1 && operand->layout == SC_DENSE;
    for (int i = operand->batched; i < operand->rank; i++)
        for (int size = 0; size < op->size_count; size++)
            if (sc_expression_slot(&op->terms, operand->shape[i].root) == op->sizes[size].slot)
                give_size(call, size,
                          counted ? (int64_t)view->elements : view->extents[operand->rank - 1 - i]);
}

static shapecut_status check_type(const char *name, const char *type, const sc_format *format) {
    char word[SC_WORD_BYTES];
    if (strcmp(type, format->name) == 0)
        return SHAPECUT_OK;
    SC_TRY(sc_word_of_type(name, type, word));
    if (strcmp(word, format->name) == 0)
        return SHAPECUT_OK;
    return sc_invalid("%s is %s, but must be %s", name, word, format->name);
}

static shapecut_status take_tensor(const sc_signature *signature, const shapecut_argument *argument,
                                   sc_named_call *named) {
    const sc_op *op = signature->problem.op;
    shapecut_tensor tensor;
    int index = 0;
    SC_TRY(read_operand(op, argument, &index, &tensor));
    const sc_operand *operand = &op->operands[index];
    if (named->operands[index].view)
        return sc_invalid("%s is given twice", operand->name);
    if (!(signature->taken & 1U << index))
        return sc_invalid("%s was passed, but a plan takes it only if %s", operand->name, operand->when.text);
    SC_TRY(check_type(operand->name, tensor.type, &signature->types[index]));
    named->operands[index] = (sc_argument){.data = tensor.data, .view = &named->views[index]};
    return sc_view_of(operand->name, &tensor, &signature->types[index], &named->views[index]);
}

/* A size that no operand shows is given as a scalar is. */
static shapecut_status take_number(const sc_op *op, const shapecut_argument *argument, sc_call *call) {
    const int scalar = sc_op_scalar(op, argument->name), size = sc_op_size(op, argument->name);
    const double number = argument->number;
    if (scalar == SC_NONE && size == SC_NONE)
        return refuse_name(op, argument);
    if (scalar == SC_NONE ? call->sizes_given & 1U << size : call->scalars_given & 1U << scalar)
        return sc_invalid("%s is given twice", argument->name);
    if (scalar != SC_NONE) {
        call->scalars[scalar] = number;
        call->scalars_given |= 1U << scalar;
    } else if (number >= 0 && number <= SC_MAX_DIMENSION && number == (double)(int64_t)number) {
        give_size(call, size, (int64_t)number);
    } else {
        return sc_invalid("%s=%g is not a whole number from 0 to 2^30", argument->name, number);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_call_read(const sc_signature *signature, const shapecut_argument *arguments, size_t count,
                             sc_named_call *named) {
    const sc_op *op = signature->problem.op;
    named->call = (sc_call){.operands = named->operands, .batch_dims = SC_NONE, .by_name = true};
    memset(named->operands, 0, (size_t)op->operand_count * sizeof *named->operands);
    for (size_t i = 0; i < count; i++) {
        shapecut_argument argument;
        SC_TRY(read_argument(arguments, i, &argument));
        SC_TRY(argument.tensor ? take_tensor(signature, &argument, named)
                               : take_number(op, &argument, &named->call));
    }
    for (int i = 0; i < op->operand_count && named->call.sizes_given + 1 != 1U << op->size_count; i++)
        if (named->operands[i].view)
            take_sizes(op, &op->operands[i], named->operands[i].view, &named->call);
    return SHAPECUT_OK;
}

int sc_call_shape(const sc_op *op, const sc_call *call, const sc_operand *operand, const sc_values *values,
                  int64_t extents[2 * SC_VIEW_DIMS]) {
    const bool spread = operand->batched && call->by_name && call->batch_dims != SC_NONE;
    int dims = 0;
    for (int i = operand->rank - 1; i >= spread; i--)
        extents[dims++] = sc_op_evaluate(op, &operand->shape[i], values);
    for (int i = 0; spread && i < call->batch_dims; i++)
        extents[dims++] = call->batch_extents[i];
    if (!dims) /* a tensor has at least one dimension */
        extents[dims++] = 1;
    return dims;
}
