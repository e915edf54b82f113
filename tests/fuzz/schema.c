/* Schemas, as packs carry them. The binder trusts what their reader has let through. */
#include "tests/fuzz/fuzz.h"

#include "runtime/schema/bind.h"
#include "runtime/schema/op_reader.h"

#include <stdlib.h>
#include <string.h>

static shapecut_status any_format(const void *, const char *, const char *name, sc_format *format) {
    *format = (sc_format){.block_elements = *name == 'q' ? 32 : 1, .block_bytes = 4, .alignment = 4};
    sc_word_fold(name, format->name);
    return SHAPECUT_OK;
}

static void give_every_key(sc_problem *problem) {
    for (const sc_key *key = problem->op->keys; key < problem->op->keys + problem->op->key_count; key++) {
        char *first = sc_sprintf("%.*s", key->choices ? (int)strcspn(key->choices, ",") : 0,
                                 key->choices ? key->choices : "");
        sc_problem_set(problem, key->name,
                       key->kind == SC_CHOICE   ? first
                       : key->kind == SC_FORMAT ? "f32"
                       : key->kind == SC_FLAG   ? "1"
                                                : "64");
        free(first);
    }
}

/* Calls the op on tensors of the shapes that it asks for, far apart. */
static void bind_example(const sc_signature *signature) {
    const sc_op *op = signature->problem.op;
    shapecut_tensor tensors[SC_MAX_OPERANDS];
    shapecut_argument arguments[SC_MAX_OPERANDS];
    sc_values values;
    size_t count = 0;
    sc_bind_example(signature, SC_OWN_BATCH, &values);
    for (int i = 0; i < op->operand_count; i++) {
        int64_t shape[SC_MAX_RANK];
        for (int j = 0; j < op->operands[i].rank; j++)
            shape[j] = sc_op_evaluate(op, &op->operands[i].shape[j], &values);
        tensors[i].size = sizeof *tensors;
        if (sc_bind_takes(signature, i, &values) &&
            shapecut_tensor_wrap(&tensors[i], (void *)((uintptr_t)(i + 1) << 56), signature->types[i].name,
                                 op->operands[i].rank, shape) == SHAPECUT_OK)
            arguments[count++] = (shapecut_argument)SHAPECUT_OPERAND(op->operands[i].name, &tensors[i]);
    }
    sc_problem inferred = {.op = op};
    sc_named_call named;
    sc_binding binding;
    sc_call_infer_keys(arguments, count, &inferred);
    if (sc_call_read(signature, arguments, count, &named) == SHAPECUT_OK &&
        sc_bind(signature, &named.call, &binding) == SHAPECUT_OK)
        sc_bind_next_rows(signature, &binding);
}

shapecut_status fuzz_schema(const char *data, size_t size) {
    sc_op *op = sc_allocate(1, sizeof *op);
    const shapecut_status status = sc_op_read(data, size, op);
    sc_problem problem = {.op = op};
    sc_signature signature;
    if (status == SHAPECUT_OK)
        give_every_key(&problem);
    if (status == SHAPECUT_OK && sc_problem_finish(&problem) == SHAPECUT_OK &&
        sc_signature_make(&problem, any_format, NULL, &signature) == SHAPECUT_OK) {
        fuzz_require(strncmp(sc_problem_spell(&problem).text, op->name, strlen(op->name)) == 0,
                     "a problem starts with its op");
        bind_example(&signature);
    }
    free(op);
    return status;
}
