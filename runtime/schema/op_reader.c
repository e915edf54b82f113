/* A schema has a line for each declaration: "operand x; read; type dtype; dim batch; dim k". */
#include "runtime/schema/op_reader.h"

#include "runtime/base/field.h"
#include "runtime/schema/op_formulas.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The field "say" holds a message, and so runs to the end of the line. */
static bool next_field(char **rest, sc_field *next) {
    return sc_field_next(rest, "say ", next);
}

static shapecut_status check_room(int count, int most, const char *what) {
    return count < most ? SHAPECUT_OK : sc_invalid("an op has at most %d %s", most, what);
}

static shapecut_status check_name(const char *name) {
    if (!sc_word_is_name(name) || strlen(name) >= SC_WORD_BYTES)
        return sc_invalid("a name has 1 to %d lower-case letters, digits and underscores", SC_WORD_BYTES - 1);
    return SHAPECUT_OK;
}

static shapecut_status read_count(const sc_field *next, int64_t *count) {
    double number = 0;
    SC_TRY(sc_field_number(next, 1, SC_MAX_DIMENSION, &number));
    *count = (int64_t)number;
    return SHAPECUT_OK;
}

static shapecut_status read_op(sc_op *op, const char *name, char *rest) {
    SC_TRY(check_name(name));
    op->name = name;
    for (sc_field next; next_field(&rest, &next);)
        if (sc_field_is(&next, "kernels_agree"))
            op->kernels_agree = true;
        else if (sc_field_is(&next, "waits_first"))
            op->waits_first = true;
        else if (sc_field_is(&next, "recorded"))
            op->recorded = true;
        else if (sc_field_is(&next, "skip"))
            op->skip.text = next.value;
        else if (sc_field_is(&next, "formerly"))
            op->formerly = next.value;
        else if (!sc_field_is(&next, "say"))
            SC_TRY(sc_field_is(&next, "most_batch") ? read_count(&next, &op->most_batch)
                                                    : sc_field_refuse(&next));
    return sc_op_add_slot(op, "one", "", SC_AT_PLAN, &(sc_slot){0});
}

static shapecut_status add_size(sc_op *op, sc_size size) {
    SC_TRY(check_room(op->size_count, SC_MAX_SIZES, "sizes"));
    if (strcmp(size.name, "batch") == 0) {
        op->batch = op->size_count;
        op->batch_slot = size.slot;
    }
    op->sizes[op->size_count++] = size;
    return SHAPECUT_OK;
}

static shapecut_status check_default(const sc_op *op, const sc_key *key) {
    const char *text = key->fallback;
    if (key->follows != SC_NONE && (key->kind != SC_FORMAT || op->keys[key->follows].kind != SC_FORMAT))
        return sc_invalid("only a format follows another");
    if (!text)
        return SHAPECUT_OK;
    SC_TRY(check_name(text));
    const bool fits = key->kind == SC_CHOICE ? sc_word_is_listed(key->choices, text)
                      : key->kind == SC_FLAG ? sc_word_is_listed("0, 1", text)
                                             : key->kind == SC_FORMAT ||
                                                   (!text[strspn(text, "0123456789")] && strlen(text) < 10);
    return fits ? SHAPECUT_OK : sc_invalid("the default '%s' is not one of its values", text);
}

static shapecut_status read_key(sc_op *op, const char *name, char *rest) {
    static const char *const kinds[] = {"dimension", "tuned", "flag", "one_of", "format", NULL};
    SC_TRY(check_room(op->key_count, SC_MAX_KEYS, "keys"));
    if (op->slot_count != SC_FIRST_KEY_SLOT + op->key_count)
        return sc_invalid("keys come before all else");
    if (sc_op_key(op, name) != SC_NONE)
        return sc_invalid("the name is taken");
    sc_key key = {.name = name, .follows = SC_NONE};
    for (sc_field next; next_field(&rest, &next);)
        if (sc_place_in(next.name, kinds) != SC_NONE) {
            key.kind = (sc_key_kind)sc_place_in(next.name, kinds);
            key.choices = next.value;
        } else if (sc_field_is(&next, "default")) {
            key.fallback = next.value;
        } else if (!sc_field_is(&next, "follows")) {
            return sc_field_refuse(&next);
        } else {
            key.follows = sc_op_key(op, next.value);
            if (key.follows == SC_NONE)
                return sc_invalid("it follows '%.40s', which is no earlier key", next.value);
        }
    SC_TRY(check_default(op, &key));
    sc_slot slot = 0;
    SC_TRY(sc_op_add_slot(op, name, "", key.kind == SC_TUNED_SIZE ? SC_AT_SIZES : SC_AT_PLAN, &slot));
    if (key.kind == SC_TUNED_SIZE)
        SC_TRY(add_size(op, (sc_size){name, slot, .key = op->key_count}));
    op->keys[op->key_count++] = key;
    return SHAPECUT_OK;
}

static shapecut_status read_size(sc_op *op, const char *name, char *rest) {
    sc_size size = {.name = name, .key = SC_NONE, .example.text = "1"};
    if (sc_op_key(op, name) != SC_NONE)
        return sc_invalid("the name is taken");
    for (sc_field next; next_field(&rest, &next);)
        if (sc_field_is(&next, "example"))
            size.example.text = next.value;
        else
            SC_TRY(sc_field_is(&next, "default") ? read_count(&next, &size.fallback)
                                                 : sc_field_refuse(&next));
    SC_TRY(sc_op_add_slot(op, name, "", SC_AT_SIZES, &size.slot));
    return add_size(op, size);
}

static shapecut_status read_scalar(sc_op *op, const char *name, char *rest) {
    SC_TRY(check_room(op->scalar_count, SC_MAX_SCALARS, "scalars"));
    sc_scalar scalar = {.name = name, .fallback = NAN, .least = -FLT_MAX, .most = FLT_MAX};
    for (sc_field next; next_field(&rest, &next);) {
        double *number = sc_field_is(&next, "default") ? &scalar.fallback
                         : sc_field_is(&next, "least") ? &scalar.least
                         : sc_field_is(&next, "most")  ? &scalar.most
                                                       : NULL;
        if (sc_field_is(&next, "f32") || sc_field_is(&next, "integer"))
            scalar.is_float = sc_field_is(&next, "f32");
        else
            SC_TRY(number ? sc_field_number(&next, -FLT_MAX, FLT_MAX, number) : sc_field_refuse(&next));
    }
    if (!scalar.is_float) { /* beyond these, a double cannot hold every whole number */
        scalar.least = scalar.least > -0x1p53 ? scalar.least : -0x1p53;
        scalar.most = scalar.most < 0x1p53 ? scalar.most : 0x1p53;
    }
    SC_TRY(sc_op_add_slot(op, name, "", SC_AT_CALL, &scalar.slot));
    op->scalars[op->scalar_count++] = scalar;
    return SHAPECUT_OK;
}

static shapecut_status read_operand_field(const sc_op *op, const sc_field *next, sc_operand *operand) {
    static const char *const accesses[] = {"read", "write", "update", "scratch", "zeroed", NULL};
    static const char *const layouts[] = {"rows", "dense", "strided", NULL};
    if (sc_place_in(next->name, accesses) != SC_NONE) {
        operand->access = (shapecut_access)sc_place_in(next->name, accesses);
    } else if (sc_place_in(next->name, layouts) != SC_NONE) {
        operand->layout = (sc_layout)sc_place_in(next->name, layouts);
    } else if (sc_field_is(next, "type")) {
        operand->type = next->value;
    } else if (sc_field_is(next, "dim")) {
        SC_TRY(check_room(operand->rank, SC_MAX_RANK, "dimensions in an operand"));
        operand->shape[operand->rank++].text = next->value;
    } else if (sc_field_is(next, "when") || sc_field_is(next, "otherwise")) {
        (sc_field_is(next, "when") ? &operand->when : &operand->otherwise)->text = next->value;
    } else if (sc_field_is(next, "optional") || sc_field_is(next, "early")) {
        *(sc_field_is(next, "early") ? &operand->early : &operand->optional) = true;
    } else if (sc_field_is(next, "may_be")) {
        const int other = sc_op_operand(op, next->value);
        if (other == SC_NONE)
            return sc_invalid("it may be '%.40s', which is no earlier operand", next->value);
        operand->may_be |= 1U << other;
    } else {
        return sc_field_refuse(next);
    }
    return SHAPECUT_OK;
}

static shapecut_status add_operand_slots(sc_op *op, sc_operand *operand) {
    static const char *const strides[SC_MAX_RANK] = {"_stride0", "_stride1", "_stride2", "_stride3"};
    sc_slot next = 0;
    SC_TRY(sc_op_add_slot(op, operand->name, "", SC_AT_CALL, &operand->slot));
    if (operand->layout != SC_STRIDED)
        return sc_op_add_slot(op, operand->name, "_stride", SC_AT_LAUNCH, &next);
    for (int i = 0; i < SC_MAX_RANK; i++)
        SC_TRY(sc_op_add_slot(op, operand->name, strides[i], SC_AT_LAUNCH, &next));
    if (op->extents)
        return SHAPECUT_OK;
    SC_TRY(sc_op_add_slot(op, "extent1", "", SC_AT_CALL, &op->extents));
    return sc_op_add_slot(op, "extent2", "", SC_AT_CALL, &next);
}

static shapecut_status read_operand(sc_op *op, const char *name, char *rest) {
    SC_TRY(check_room(op->operand_count, SC_MAX_OPERANDS, "operands"));
    sc_operand operand = {.name = name, .type = ""};
    for (sc_field next; next_field(&rest, &next);)
        SC_TRY(read_operand_field(op, &next, &operand));
    operand.type_key = sc_op_key(op, operand.type);
    if (check_name(operand.type) != SHAPECUT_OK ||
        (operand.type_key != SC_NONE && op->keys[operand.type_key].kind != SC_FORMAT))
        return sc_invalid("its type must be a format, or a key that names one");
    if (!operand.rank)
        return sc_invalid("it has no shape");
    if (operand.early && operand.access != SHAPECUT_READ && operand.access != SHAPECUT_UPDATE)
        return sc_invalid("only what is read or updated may be read early");
    if (sc_operand_is_workspace(&operand) && (operand.rank != 1 || operand.layout != SC_DENSE))
        return sc_invalid("a workspace is dense, and has one dimension");
    if (operand.layout == SC_STRIDED && op->most_batch)
        return sc_invalid("an op with most_batch has no strided operand");
    operand.batched = op->batch != SC_NONE && !sc_operand_is_workspace(&operand) &&
                      strcmp(operand.shape[0].text, "batch") == 0;
    SC_TRY(add_operand_slots(op, &operand));
    op->operands[op->operand_count++] = operand;
    return SHAPECUT_OK;
}

static shapecut_status read_let(sc_op *op, const char *name, char *rest) {
    SC_TRY(check_room(op->step_count, SC_MAX_STEPS, "derived values and requirements"));
    sc_step step = {.formula.text = ""};
    for (sc_field next; next_field(&rest, &next); step.formula.text = next.value)
        if (!sc_field_is(&next, "is"))
            return sc_field_refuse(&next);
    SC_TRY(sc_op_add_slot(op, name, "", SC_STAGE_COUNT, &step.slot));
    op->steps[op->step_count++] = step;
    return SHAPECUT_OK;
}

static shapecut_status read_require(sc_op *op, const char *condition, char *rest) {
    SC_TRY(check_room(op->step_count, SC_MAX_STEPS, "derived values and requirements"));
    sc_step step = {.formula.text = condition, .message = condition};
    for (sc_field next; next_field(&rest, &next);)
        if (sc_field_is(&next, "say"))
            step.message = next.value;
        else if (sc_field_is(&next, "unsupported"))
            step.unsupported = true;
        else
            return sc_field_refuse(&next);
    op->steps[op->step_count++] = step;
    return SHAPECUT_OK;
}

static shapecut_status read_line(sc_op *op, char *line) {
    static const char *const kinds[] = {"op", "key", "size", "scalar", "operand", "let", "require", NULL};
    static shapecut_status (*const readers[])(sc_op *, const char *, char *) = {
        read_op, read_key, read_size, read_scalar, read_operand, read_let, read_require};
    sc_field head = {"", line};
    next_field(&line, &head);
    const int kind = sc_place_in(head.name, kinds);
    if (kind == SC_NONE)
        return sc_field_refuse(&head);
    if (sc_field_is(&head, "op") == (op->name != NULL))
        return sc_invalid("a schema has one line 'op NAME', which is its first");
    const shapecut_status status = readers[kind](op, head.value, line);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s %.40s", head.name, head.value);
}

shapecut_status sc_op_read(const char *text, size_t length, sc_op *op) {
    if (length >= SC_SCHEMA_BYTES)
        return sc_invalid("a schema has at most %d bytes", SC_SCHEMA_BYTES - 1);
    memcpy(op->text, text, length);
    memcpy(op->pieces, text, length);
    op->batch = SC_NONE;
    shapecut_status status = SHAPECUT_OK;
    for (char *rest = op->pieces; status == SHAPECUT_OK && rest;) {
        char *line = strsep(&rest, "\n");
        status = *line ? read_line(op, line) : SHAPECUT_OK;
    }
    if (!op->name)
        return status == SHAPECUT_OK ? sc_invalid("the schema is empty") : status;
    if (status == SHAPECUT_OK && op->most_batch && op->batch == SC_NONE)
        status = sc_invalid("it has most_batch, but no batch");
    if (status == SHAPECUT_OK)
        status = sc_op_compile_formulas(op);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "the schema of %s", op->name);
}
