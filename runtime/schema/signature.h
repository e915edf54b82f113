/* A problem that has met its op's requirements, with the formats and values that hold for all its launches.
 */
#ifndef SC_SIGNATURE_H
#define SC_SIGNATURE_H

#include "runtime/base/format.h"
#include "runtime/schema/problem.h"

typedef struct {
    sc_problem problem;
    sc_format types[SC_MAX_OPERANDS];
    unsigned taken; /* the operands that a launch may have; the others have no type */
    sc_values values;
    /* What the keys settle is worked out once, so that a launch has little left to do. */
    uint64_t open_steps;                  /* those that they do not */
    int64_t row_lengths[SC_MAX_OPERANDS]; /* or SC_NONE */
} sc_signature;

/* `key` names the format's role for the message. */
typedef shapecut_status (*sc_format_finder)(const void *state, const char *key, const char *name,
                                            sc_format *format);

shapecut_status sc_signature_make(const sc_problem *problem, sc_format_finder find, const void *state,
                                  sc_signature *signature);

/* Works out the derived values of one stage, and if `checked` refuses those that fail its requirements. */
shapecut_status sc_take_steps(const sc_signature *signature, sc_stage stage, bool checked, sc_values *values);

/* An operand is rows of this many elements. */
shapecut_status sc_row_length(const sc_op *op, const sc_operand *operand, const sc_format *format,
                              const sc_values *values, int64_t *length);

#endif
