#include "runtime/schema/op_formulas.h"

#include <stdio.h>
#include <string.h>

static shapecut_status add_slot(sc_op *op, const sc_slot_about *about, sc_slot *slot) {
    if (op->slot_count == SC_MAX_SLOTS)
        return sc_invalid("an op has at most %d keys, sizes, scalars, addresses, strides and derived values",
                          SC_MAX_SLOTS);
    *slot = (sc_slot)op->slot_count++;
    op->slots[*slot] = *about;
    return SHAPECUT_OK;
}

shapecut_status sc_op_add_slot(sc_op *op, const char *name, const char *suffix, sc_stage stage,
                               sc_slot *slot) {
    sc_slot_about about = {.stage = stage};
    if (!sc_word_is_name(name) ||
        snprintf(about.name, sizeof about.name, "%s%s", name, suffix) >= SC_WORD_BYTES)
        return sc_invalid("'%.40s%s' is not a name of up to %d lower-case letters, digits and underscores",
                          name, suffix, SC_WORD_BYTES - 1);
    const int taken = sc_op_slot(op, about.name);
    if (taken == SC_SLOT_ONE || taken >= SC_FIRST_KEY_SLOT + op->key_count)
        return sc_invalid("the name %s is taken", about.name);
    return add_slot(op, &about, slot);
}

/* A field of a format, such as "weights.block_bytes", gets a slot when it is first named. */
static shapecut_status add_format_field(sc_op *op, const char *name, sc_slot *slot) {
    static const char *const fields[] = {[SC_BLOCK_ELEMENTS] = "block_elements",
                                         [SC_BLOCK_BYTES] = "block_bytes",
                                         [SC_TILE_ROWS] = "tile_rows",
                                         [SC_TILE_LENGTH] = "tile_length",
                                         [SC_SCALED] = "scaled"};
    for (int key = 0; key < op->key_count; key++)
        for (size_t i = SC_BLOCK_ELEMENTS; op->keys[key].kind == SC_FORMAT && i < SC_COUNT(fields); i++) {
            sc_slot_about about = {.stage = SC_AT_PLAN, .field = (sc_format_field)i, .key = key};
            snprintf(about.name, sizeof about.name, "%s.%s", op->keys[key].name, fields[i]);
            if (strcmp(about.name, name) == 0)
                return add_slot(op, &about, slot);
        }
    return sc_invalid("there is no value called %s", name);
}

typedef struct {
    sc_op *op;
    sc_stage latest; /* of the values that have been named */
} scope;

static shapecut_status resolve(void *state, const char *name, sc_slot *slot) {
    scope *within = state;
    const int found = sc_op_value(within->op, name);
    if (found == SC_NONE)
        return add_format_field(within->op, name, slot);
    *slot = (sc_slot)found;
    const sc_stage stage = within->op->slots[found].stage;
    if (stage == SC_STAGE_COUNT)
        return sc_invalid("%s is used before it is derived", name);
    if (stage > within->latest)
        within->latest = stage;
    return SHAPECUT_OK;
}

static shapecut_status compile(sc_op *op, sc_stage latest, sc_formula *formula) {
    if (!formula->text)
        return SHAPECUT_OK;
    scope within = {op, SC_AT_PLAN};
    SC_TRY(sc_expression_compile(formula->text, resolve, &within, &op->terms, &formula->root));
    formula->stage = within.latest;
    if (formula->stage > latest)
        return sc_invalid("'%.120s' depends on a stride, which is not known yet", formula->text);
    return SHAPECUT_OK;
}

const char *sc_message_placeholder(const char *message, char name[SC_NAME_BYTES]) {
    const char *brace = strchr(message, '{');
    const size_t length = brace ? strcspn(brace + 1, "}") : 0;
    if (!brace || !brace[1 + length] || length >= SC_NAME_BYTES)
        return NULL;
    memcpy(name, brace + 1, length);
    name[length] = '\0';
    return brace;
}

/* A requirement is checked once all that its message names is known too. */
static shapecut_status compile_step(sc_op *op, sc_step *step) {
    SC_TRY(compile(op, SC_AT_LAUNCH, &step->formula));
    if (!step->message) {
        op->slots[step->slot].stage = step->formula.stage;
        return SHAPECUT_OK;
    }
    scope within = {op, step->formula.stage};
    char name[SC_NAME_BYTES];
    for (const char *at = sc_message_placeholder(step->message, name); at;
         at = sc_message_placeholder(at + strlen(name) + 2, name))
        SC_TRY(resolve(&within, name, &(sc_slot){0}));
    step->formula.stage = within.latest;
    return SHAPECUT_OK;
}

static shapecut_status compile_operand(sc_op *op, sc_operand *operand) {
    for (int i = 0; i < operand->rank; i++)
        SC_TRY(compile(op, SC_AT_CALL, &operand->shape[i]));
    SC_TRY(compile(op, SC_AT_CALL, &operand->when));
    return compile(op, SC_AT_LAUNCH, &operand->otherwise);
}

/* The examples come first, and so cannot name a derived value. */
shapecut_status sc_op_compile_formulas(sc_op *op) {
    for (int i = 0; i < op->size_count; i++)
        SC_TRY(compile(op, SC_AT_LAUNCH, &op->sizes[i].example));
    for (int i = 0; i < op->step_count; i++) {
        SC_TRY(compile_step(op, &op->steps[i]));
        op->stage_steps[op->steps[i].formula.stage] |= UINT64_C(1) << i;
    }
    for (int i = 0; i < op->operand_count; i++)
        if (compile_operand(op, &op->operands[i]) != SHAPECUT_OK)
            return sc_fail_at(SHAPECUT_ERROR_INVALID, "operand %s", op->operands[i].name);
    return compile(op, SC_AT_LAUNCH, &op->skip);
}
