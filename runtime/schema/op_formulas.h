/* The slots of an op that is being read, and the formulas over them. */
#ifndef SC_OP_FORMULAS_H
#define SC_OP_FORMULAS_H

#include "runtime/schema/op.h"

/* The slot is called `name` and then `suffix`. Only a key may have that name already. */
shapecut_status sc_op_add_slot(sc_op *op, const char *name, const char *suffix, sc_stage stage,
                               sc_slot *slot);

/* Once every line has been read: compiles the formulas, and finds out when each step can be taken. */
shapecut_status sc_op_compile_formulas(sc_op *op);

/* Finds the first "{name}" of a message, and returns its brace; or NULL. */
const char *sc_message_placeholder(const char *message, char name[SC_NAME_BYTES]);

#endif
