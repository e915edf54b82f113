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
} sc_signature;

/* `key` names the format's role for the message. */
typedef shapecut_status (*sc_format_finder)(const void *state, const char *key, const char *name,
                                            sc_format *format);

shapecut_status sc_signature_make(const sc_problem *problem, sc_format_finder find, const void *state,
                                  sc_signature *signature);

/* Works out the derived values of one stage, and checks its requirements unless `problem` is NULL. */
shapecut_status sc_take_steps(const sc_op *op, const sc_problem *problem, sc_stage stage, sc_values *values);

#endif
