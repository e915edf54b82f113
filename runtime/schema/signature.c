#include "runtime/schema/signature.h"

#include "runtime/schema/op_formulas.h"

#include <inttypes.h>
#include <string.h>

/* Sets the step's message, with each "{name}" replaced by that value. */
static shapecut_status refuse(const sc_problem *problem, const sc_step *step, const sc_values *values) {
    const sc_op *op = problem->op;
    const char *text = step->message;
    char name[SC_NAME_BYTES];
    sc_set_error("%s", "");
    for (const char *brace = sc_message_placeholder(text, name); brace;
         brace = sc_message_placeholder(text, name)) {
        const char *word = sc_problem_word(problem, name);
        sc_set_error("%s%.*s%s", shapecut_last_error(), (int)(brace - text), text, word);
        if (!*word)
            sc_set_error("%s%" PRId64, shapecut_last_error(), (int64_t)values->slots[sc_op_value(op, name)]);
        text = brace + strlen(name) + 2;
    }
    return sc_fail(step->unsupported ? SHAPECUT_ERROR_UNSUPPORTED : SHAPECUT_ERROR_INVALID, "%s%s",
                   shapecut_last_error(), text);
}

shapecut_status sc_take_steps(const sc_signature *signature, sc_stage stage, bool checked,
                              sc_values *values) {
    const sc_op *op = signature->problem.op;
    for (uint64_t steps = op->stage_steps[stage] & signature->open_steps; steps; steps &= steps - 1) {
        const sc_step *step = &op->steps[__builtin_ctzll(steps)];
        const int64_t value = sc_op_evaluate(op, &step->formula, values);
        if (!step->message)
            values->slots[step->slot] = (uint64_t)value;
        else if (!value && checked)
            return refuse(&signature->problem, step, values);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_row_length(const sc_op *op, const sc_operand *operand, const sc_format *format,
                              const sc_values *values, int64_t *length) {
    bool sound = true;
    int64_t last = 1;
    *length = 1;
    for (int i = sc_operand_has_rows(operand); i < operand->rank; i++) {
        last = sc_op_evaluate(op, &operand->shape[i], values);
        sound &= last >= 0 && !__builtin_mul_overflow(*length, last, length);
    }
    if (!sound || *length > INT64_C(1) << 56)
        return sc_invalid("%s would have a negative size, or be larger than any memory", operand->name);
    return sc_format_check_length(format, operand->shape[operand->rank - 1].text, last);
}

static uint64_t field_of(const sc_format *format, sc_format_field field) {
    const uint64_t fields[] = {[SC_BLOCK_ELEMENTS] = format->block_elements,
                               [SC_BLOCK_BYTES] = format->block_bytes,
                               [SC_TILE_ROWS] = format->tile_rows,
                               [SC_TILE_LENGTH] = format->tile_length,
                               [SC_SCALED] = format->scaled};
    return fields[field];
}

static shapecut_status take_keys(sc_format_finder find, const void *state, sc_signature *signature) {
    const sc_problem *problem = &signature->problem;
    const sc_op *op = problem->op;
    sc_format formats[SC_MAX_KEYS] = {0};
    signature->values.slots[SC_SLOT_ONE] = 1;
    for (int i = 0; i < op->key_count; i++) {
        signature->values.slots[SC_FIRST_KEY_SLOT + i] = (uint64_t)problem->values[i].number;
        if (op->keys[i].kind == SC_FORMAT)
            SC_TRY(find(state, op->keys[i].name, problem->values[i].word, &formats[i]));
    }
    for (int i = 0; i < op->slot_count; i++)
        if (op->slots[i].field != SC_PLAIN_SLOT)
            signature->values.slots[i] = field_of(&formats[op->slots[i].key], op->slots[i].field);
    return SHAPECUT_OK;
}

static shapecut_status take_operand(sc_format_finder find, const void *state, int index,
                                    sc_signature *signature) {
    const sc_op *op = signature->problem.op;
    const sc_operand *operand = &op->operands[index];
    const sc_formula *when = &operand->when;
    if (when->text && when->stage == SC_AT_PLAN && !sc_op_evaluate(op, when, &signature->values))
        return SHAPECUT_OK;
    signature->taken |= 1U << index;
    const int key = operand->type_key;
    return find(state, operand->name, key == SC_NONE ? operand->type : signature->problem.values[key].word,
                &signature->types[index]);
}

/* An operand that no launch takes has the address 0, which settles more. A requirement that is sure to fail
 * stays open, for its message may name values of the launch. */
static void settle_steps(sc_signature *signature, bool known[SC_MAX_SLOTS]) {
    const sc_op *op = signature->problem.op;
    for (int i = 0; i < op->slot_count; i++)
        known[i] = op->slots[i].stage == SC_AT_PLAN;
    for (int i = 0; i < op->operand_count; i++)
        known[op->operands[i].slot] = !(signature->taken & 1U << i);
    for (int i = 0; i < op->step_count; i++) {
        const sc_step *step = &op->steps[i];
        if (!sc_expression_is_settled(&op->terms, step->formula.root, signature->values.slots, known))
            continue;
        const int64_t value = sc_op_evaluate(op, &step->formula, &signature->values);
        if (!step->message) {
            signature->values.slots[step->slot] = (uint64_t)value;
            known[step->slot] = true;
        }
        if (value || !step->message)
            signature->open_steps &= ~(UINT64_C(1) << i);
    }
}

static shapecut_status settle_length(sc_signature *signature, int index, const bool known[SC_MAX_SLOTS]) {
    const sc_op *op = signature->problem.op;
    const sc_operand *operand = &op->operands[index];
    bool settled = signature->taken & 1U << index;
    for (int i = sc_operand_has_rows(operand); i < operand->rank; i++)
        settled &=
            sc_expression_is_settled(&op->terms, operand->shape[i].root, signature->values.slots, known);
    signature->row_lengths[index] = SC_NONE;
    if (!settled)
        return SHAPECUT_OK;
    return sc_row_length(op, operand, &signature->types[index], &signature->values,
                         &signature->row_lengths[index]);
}

shapecut_status sc_signature_make(const sc_problem *problem, sc_format_finder find, const void *state,
                                  sc_signature *signature) {
    *signature = (sc_signature){.problem = *problem, .open_steps = UINT64_MAX};
    SC_TRY(take_keys(find, state, signature));
    SC_TRY(sc_take_steps(signature, SC_AT_PLAN, true, &signature->values));
    for (int i = 0; i < problem->op->operand_count; i++)
        SC_TRY(take_operand(find, state, i, signature));
    bool known[SC_MAX_SLOTS] = {0};
    settle_steps(signature, known);
    for (int i = 0; i < problem->op->operand_count; i++)
        SC_TRY(settle_length(signature, i, known));
    return SHAPECUT_OK;
}
