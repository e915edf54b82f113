#include "runtime/schema/bind.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Stands for the address of an operand that is present but has no memory, as an empty tensor may not. */
enum { NOMINAL_ADDRESS = 1 << 20 };

static shapecut_status bind_size(const sc_op *op, const sc_call *call, int index, sc_values *values) {
    const sc_size *size = &op->sizes[index];
    const bool given = call->sizes_given & 1U << index;
    const int64_t value = given ? call->sizes[index] : size->fallback;
    if (!given && size->key != SC_NONE && index != op->batch) /* it stays as it was planned */
        return SHAPECUT_OK;
    if (!given && !value)
        return sc_invalid("no operand of the right rank gives %s its %s", op->name, size->name);
    if (value < 0 || (value > SC_MAX_DIMENSION && !(call->by_name && op->extents)))
        return sc_invalid("%s=%" PRId64 " is not between 0 and %" PRId64, size->name, value,
                          SC_MAX_DIMENSION);
    values->slots[size->slot] = (uint64_t)value;
    return SHAPECUT_OK;
}

static uint64_t scalar_bits(const sc_scalar *scalar, double number) {
    uint32_t bits = 0;
    memcpy(&bits, &(float){(float)number}, sizeof bits);
    return scalar->is_float ? bits : (uint64_t)(int64_t)number;
}

static shapecut_status bind_scalar(const sc_op *op, const sc_call *call, int index, sc_values *values) {
    const sc_scalar *scalar = &op->scalars[index];
    const bool given = call->scalars_given & 1U << index;
    const double number = given ? call->scalars[index] : scalar->fallback;
    if (!given && isnan(number))
        return sc_invalid("%s needs the scalar %s", op->name, scalar->name);
    if (!(number >= scalar->least && number <= scalar->most) ||
        (!scalar->is_float && number != (double)(int64_t)number))
        return sc_invalid("%s=%g is not a %s number from %g to %g", scalar->name, number,
                          scalar->is_float ? "finite" : "whole", scalar->least, scalar->most);
    values->slots[scalar->slot] = scalar_bits(scalar, number);
    return SHAPECUT_OK;
}

static void bind_extents(const sc_op *op, const sc_call *call, sc_values *values) {
    const bool spread = call->by_name && call->batch_dims > 1;
    values->slots[op->extents] = spread ? (uint64_t)call->batch_extents[0] : sc_op_batch(op, values);
    values->slots[op->extents + 1] = spread ? (uint64_t)call->batch_extents[1] : 1;
}

shapecut_status sc_bind_sizes(const sc_signature *signature, const sc_call *call, sc_values *values) {
    const sc_op *op = signature->problem.op;
    memcpy(values, &signature->values, (size_t)op->slot_count * sizeof *values->slots);
    for (int i = 0; i < op->size_count; i++)
        SC_TRY(bind_size(op, call, i, values));
    SC_TRY(sc_take_steps(signature, SC_AT_SIZES, true, values));
    for (int i = 0; i < op->scalar_count; i++)
        SC_TRY(bind_scalar(op, call, i, values));
    for (int i = 0; i < op->operand_count; i++) {
        const sc_argument *argument = &call->operands[i];
        if (!argument->data && !argument->view)
            continue;
        values->slots[op->operands[i].slot] = argument->data ? (uintptr_t)argument->data : NOMINAL_ADDRESS;
    }
    if (op->extents)
        bind_extents(op, call, values);
    return sc_take_steps(signature, SC_AT_CALL, true, values);
}

typedef struct {
    int64_t rows, length;
} matrix;

static shapecut_status measure(const sc_signature *signature, int index, const sc_values *values,
                               matrix *measured) {
    const sc_op *op = signature->problem.op;
    const sc_operand *operand = &op->operands[index];
    *measured = (matrix){sc_operand_has_rows(operand) ? sc_op_evaluate(op, &operand->shape[0], values) : 1,
                         signature->row_lengths[index]};
    if (measured->rows < 0)
        return sc_invalid("%s would have a negative size", operand->name);
    return measured->length != SC_NONE
               ? SHAPECUT_OK
               : sc_row_length(op, operand, &signature->types[index], values, &measured->length);
}

static shapecut_status check_shape(const sc_op *op, const sc_call *call, const sc_operand *operand,
                                   const sc_view *view, const sc_values *values) {
    int64_t extents[2 * SC_VIEW_DIMS];
    const int dims = sc_call_shape(op, call, operand, values, extents);
    if (operand->layout == SC_DENSE && operand->rank == 1 && !operand->batched) {
        const bool workspace = sc_operand_is_workspace(operand);
        if (workspace ? view->elements >= (uint64_t)extents[0] : view->elements == (uint64_t)extents[0])
            return SHAPECUT_OK;
        return sc_invalid("%s must have %s%" PRId64 " elements, but has %" PRIu64, operand->name,
                          workspace ? "at least " : "", extents[0], view->elements);
    }
    if (dims == view->dims && memcmp(extents, view->extents, (size_t)dims * sizeof *extents) == 0)
        return SHAPECUT_OK;
    return sc_invalid("%s has the shape [%s], but must have [%s]", operand->name,
                      sc_shape_spell(view->dims, view->extents).text, sc_shape_spell(dims, extents).text);
}

static shapecut_status find_stride(const sc_operand *operand, const sc_view *view, int64_t *stride) {
    const int inner = operand->rank - sc_operand_has_rows(operand);
    if (sc_view_rows(view, operand->layout == SC_DENSE ? SC_VIEW_DIMS : inner, stride))
        return SHAPECUT_OK;
    return sc_invalid("%s must %s; copy it first", operand->name,
                      operand->layout == SC_DENSE ? "be dense" : "have contiguous rows at even distances");
}

/* Rows of a strided operand are contiguous within, and `stride` bytes apart. */
static void put_strides(const sc_op *op, const sc_operand *operand, const sc_format *format, uint64_t stride,
                        sc_values *values) {
    uint64_t *strides = &values->slots[operand->slot + 1];
    if (operand->layout != SC_STRIDED) {
        *strides = stride;
        return;
    }
    uint64_t elements = format->block_elements;
    for (int i = 0; i < operand->rank; i++) {
        const bool between_rows = i == operand->rank - 1 && (i > 0 || operand->batched);
        strides[i] = between_rows ? stride : sc_format_bytes(format, (int64_t)elements);
        elements =
            (i ? elements : 1) * (uint64_t)sc_op_evaluate(op, &operand->shape[operand->rank - 1 - i], values);
    }
}

static shapecut_status bind_operand(const sc_signature *signature, const sc_call *call, int index,
                                    sc_binding *binding) {
    const sc_op *op = signature->problem.op;
    const sc_operand *operand = &op->operands[index];
    const sc_format *format = &signature->types[index];
    const sc_argument *argument = &call->operands[index];
    const sc_view *view = argument->view;
    sc_region *cover = &binding->covers[index];
    matrix wanted;
    SC_TRY(measure(signature, index, &binding->values, &wanted));
    if (view)
        SC_TRY(check_shape(op, call, operand, view, &binding->values));
    else if (call->by_name && (!sc_operand_is_workspace(operand) || wanted.length))
        return sc_invalid("%s needs the operand %s", op->name, operand->name);
    if (view && operand->layout == SC_STRIDED) {
        SC_TRY(sc_view_cover(view, cover));
        memcpy(&binding->values.slots[operand->slot + 1], view->strides, sizeof view->strides);
        return operand->access == SHAPECUT_READ ? SHAPECUT_OK : sc_view_check_writable(view);
    }
    int64_t stride = argument->stride;
    if (view)
        SC_TRY(find_stride(operand, view, &stride));
    SC_TRY(
        sc_region_describe(operand->name, argument->data, format, wanted.rows, wanted.length, stride, cover));
    put_strides(op, operand, format, cover->stride, &binding->values);
    return argument->bytes ? sc_region_check_size(cover, format, argument->bytes) : SHAPECUT_OK;
}

static shapecut_status bind_operands(const sc_signature *signature, const sc_call *call,
                                     sc_binding *binding) {
    const sc_op *op = signature->problem.op;
    binding->present = 0;
    for (int i = 0; i < op->operand_count; i++) {
        const bool given = binding->values.slots[op->operands[i].slot];
        if (!given && (!(signature->taken & 1U << i) || op->operands[i].optional))
            continue;
        if (!sc_bind_takes(signature, i, &binding->values)) {
            if (given)
                return sc_invalid("%s was passed, but a plan takes it only if %s", op->operands[i].name,
                                  op->operands[i].when.text);
            continue;
        }
        SC_TRY(bind_operand(signature, call, i, binding));
        binding->present |= 1U << i;
    }
    return SHAPECUT_OK;
}

static bool is_same_view(const sc_signature *signature, const sc_binding *binding, int a, int b) {
    const sc_operand *operands = signature->problem.op->operands;
    const sc_region *first = &binding->covers[a], *second = &binding->covers[b];
    const uint64_t *slots = binding->values.slots;
    const size_t strides = operands[a].layout == SC_STRIDED ? SC_MAX_RANK : 1;
    return operands[a].layout == operands[b].layout && first->address == second->address &&
           first->span == second->span && first->row_bytes == second->row_bytes &&
           memcmp(&slots[operands[a].slot + 1], &slots[operands[b].slot + 1], strides * sizeof *slots) == 0 &&
           strcmp(signature->types[a].name, signature->types[b].name) == 0;
}

/* Nothing may overlap what is written. */
static shapecut_status check_overlaps(const sc_signature *signature, sc_binding *binding) {
    const sc_operand *operands = signature->problem.op->operands;
    for (unsigned outputs = binding->present; outputs; outputs &= outputs - 1) {
        const int i = __builtin_ctz(outputs);
        if (operands[i].access == SHAPECUT_READ)
            continue;
        for (unsigned others = binding->present & ~(1U << i); others; others &= others - 1) {
            const int j = __builtin_ctz(others);
            const bool allowed = operands[i].may_be & 1U << j || operands[j].may_be & 1U << i;
            if ((j < i || operands[j].access == SHAPECUT_READ) &&
                !(allowed && is_same_view(signature, binding, i, j)))
                SC_TRY(sc_region_check_apart(&binding->covers[i], &binding->covers[j]));
        }
    }
    return SHAPECUT_OK;
}

/* Whether the results have no elements: those that are written, or for an op with none those that are
 * updated. */
static bool has_no_result(const sc_op *op, const sc_binding *binding) {
    bool writes = false, written = false, updated = false;
    for (unsigned present = binding->present; present; present &= present - 1) {
        const int i = __builtin_ctz(present);
        writes |= op->operands[i].access == SHAPECUT_WRITE;
        written |= op->operands[i].access == SHAPECUT_WRITE && binding->covers[i].span;
        updated |= op->operands[i].access == SHAPECUT_UPDATE && binding->covers[i].span;
    }
    return writes ? !written : !updated;
}

static void substitute_absent(const sc_signature *signature, unsigned present, sc_values *values) {
    const sc_op *op = signature->problem.op;
    for (unsigned absent = signature->taken & ~present; absent; absent &= absent - 1) {
        const sc_operand *operand = &op->operands[__builtin_ctz(absent)];
        if (operand->otherwise.text)
            values->slots[operand->slot] = (uint64_t)sc_op_evaluate(op, &operand->otherwise, values);
    }
}

/* Takes up to most_batch of `rows`, and derives all that follows from them anew. */
static void limit_batch(const sc_signature *signature, uint64_t rows, sc_binding *binding) {
    const sc_op *op = signature->problem.op;
    const uint64_t batch = rows < (uint64_t)op->most_batch ? rows : (uint64_t)op->most_batch;
    binding->values.slots[op->batch_slot] = batch;
    binding->rows_left = rows - batch;
    for (unsigned absent = signature->taken & ~binding->present; absent; absent &= absent - 1)
        binding->values.slots[op->operands[__builtin_ctz(absent)].slot] = 0;
    for (sc_stage stage = SC_AT_SIZES; stage < SC_STAGE_COUNT; stage++)
        sc_take_steps(signature, stage, false, &binding->values);
    substitute_absent(signature, binding->present, &binding->values);
}

shapecut_status sc_bind(const sc_signature *signature, const sc_call *call, sc_binding *binding) {
    const sc_op *op = signature->problem.op;
    sc_values *values = &binding->values;
    SC_TRY(sc_bind_sizes(signature, call, values));
    SC_TRY(bind_operands(signature, call, binding));
    SC_TRY(sc_take_steps(signature, SC_AT_LAUNCH, true, values));
    SC_TRY(check_overlaps(signature, binding));
    binding->idle = has_no_result(op, binding) || (op->skip.text && sc_op_evaluate(op, &op->skip, values));
    substitute_absent(signature, binding->present, values);
    binding->rows_left = 0;
    if (op->most_batch && sc_op_batch(op, values) > (uint64_t)op->most_batch)
        limit_batch(signature, sc_op_batch(op, values), binding);
    return SHAPECUT_OK;
}

bool sc_bind_next_rows(const sc_signature *signature, sc_binding *binding) {
    const sc_op *op = signature->problem.op;
    if (!binding->rows_left)
        return false;
    uint64_t *slots = binding->values.slots;
    for (int i = 0; i < op->operand_count; i++)
        if (binding->present & 1U << i && op->operands[i].batched)
            slots[op->operands[i].slot] += (uint64_t)op->most_batch * slots[op->operands[i].slot + 1];
    limit_batch(signature, binding->rows_left, binding);
    return true;
}

void sc_bind_example(const sc_signature *signature, int64_t batch, sc_values *values) {
    const sc_op *op = signature->problem.op;
    *values = signature->values;
    for (int i = 0; i < op->size_count; i++)
        if (i == op->batch && batch != SC_OWN_BATCH)
            values->slots[op->sizes[i].slot] = (uint64_t)batch;
        else if (op->sizes[i].key == SC_NONE)
            values->slots[op->sizes[i].slot] = (uint64_t)sc_op_evaluate(op, &op->sizes[i].example, values);
    sc_take_steps(signature, SC_AT_SIZES, false, values);
    for (const sc_scalar *scalar = op->scalars; scalar < op->scalars + op->scalar_count; scalar++)
        if (scalar->fallback >= scalar->least && scalar->fallback <= scalar->most)
            values->slots[scalar->slot] = scalar_bits(scalar, scalar->fallback);
    for (int i = 0; i < op->operand_count; i++)
        if (signature->taken & 1U << i)
            values->slots[op->operands[i].slot] = (uint64_t)(i + 1) * NOMINAL_ADDRESS;
    if (op->extents)
        bind_extents(op, &(sc_call){0}, values);
    sc_take_steps(signature, SC_AT_CALL, false, values);
    for (int i = 0; i < op->operand_count; i++) {
        const sc_format *format = &signature->types[i];
        matrix dense;
        if (signature->taken & 1U << i && measure(signature, i, values, &dense) == SHAPECUT_OK)
            put_strides(op, &op->operands[i], format, sc_format_bytes(format, dense.length), values);
    }
    sc_take_steps(signature, SC_AT_LAUNCH, false, values);
}
