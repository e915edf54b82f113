/* The binder: checks a call against its op's schema, and turns it into the values that kernels take. */
#ifndef SC_BIND_H
#define SC_BIND_H

#include "runtime/schema/call.h"

typedef struct {
    sc_values values;
    sc_region covers[SC_MAX_OPERANDS]; /* of the operands that are present */
    unsigned present;
    bool idle;          /* there is nothing to launch */
    uint64_t rows_left; /* of the batch, after those that `values` describes */
} sc_binding;

/* Never allocates or locks. */
shapecut_status sc_bind(const sc_signature *signature, const sc_call *call, sc_binding *binding);

/* Moves on to the next launch of a batch above the op's most_batch. False if there is none. */
bool sc_bind_next_rows(const sc_signature *signature, sc_binding *binding);

/* The first half of sc_bind: enough to know the shape of each operand, and whether the call takes it. */
shapecut_status sc_bind_sizes(const sc_signature *signature, const sc_call *call, sc_values *values);

static inline bool sc_bind_takes(const sc_signature *signature, int operand, const sc_values *values) {
    const sc_formula *when = &signature->problem.op->operands[operand].when;
    return signature->taken & 1U << operand &&
           (when->stage == SC_AT_PLAN || sc_op_evaluate(signature->problem.op, when, values));
}

enum { SC_OWN_BATCH = -1 };

/* The values of a launch on dense, aligned operands, at this batch or the problem's own. */
void sc_bind_example(const sc_signature *signature, int64_t batch, sc_values *values);

#endif
