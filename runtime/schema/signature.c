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

shapecut_status sc_take_steps(const sc_op *op, const sc_problem *problem, sc_stage stage, sc_values *values) {
    for (int i = op->first_step[stage]; i < op->first_step[stage + 1]; i++) {
        const sc_step *step = &op->steps[i];
        const int64_t value = sc_op_evaluate(op, &step->formula, values);
        if (!step->message)
            values->slots[step->slot] = (uint64_t)value;
        else if (!value && problem)
            return refuse(problem, step, values);
    }
    return SHAPECUT_OK;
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
    const sc_formula *when = &operand->when, *last = &operand->shape[operand->rank - 1];
    if (when->text && when->stage == SC_AT_PLAN && !sc_op_evaluate(op, when, &signature->values))
        return SHAPECUT_OK;
    signature->taken |= 1U << index;
    const int key = operand->type_key;
    sc_format *format = &signature->types[index];
    SC_TRY(find(state, operand->name, key == SC_NONE ? operand->type : signature->problem.values[key].word,
                format));
    if (last->stage != SC_AT_PLAN)
        return SHAPECUT_OK;
    return sc_format_check_length(format, last->text, sc_op_evaluate(op, last, &signature->values));
}

shapecut_status sc_signature_make(const sc_problem *problem, sc_format_finder find, const void *state,
                                  sc_signature *signature) {
    *signature = (sc_signature){.problem = *problem};
    SC_TRY(take_keys(find, state, signature));
    SC_TRY(sc_take_steps(problem->op, problem, SC_AT_PLAN, &signature->values));
    for (int i = 0; i < problem->op->operand_count; i++)
        SC_TRY(take_operand(find, state, i, signature));
    return SHAPECUT_OK;
}
