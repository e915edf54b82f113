/* The ops that this process has met. Each distinct schema is read once, and kept until the process ends. So
 * a problem may point to its op, and two problems have the same schema if they point to the same one.
 *
 * The library's own ops are those that pack version 1 assumed, and that the typed calls launch. Their schemas
 * are compiled in, from generated/ops.txt, and no pack replaces them. */
#ifndef SC_KNOWN_OPS_H
#define SC_KNOWN_OPS_H

#include "runtime/schema/op.h"

enum { SC_MAX_KNOWN_OPS = 1024 };

/* NULL unless it is one of the library's own. */
const sc_op *sc_library_op(const char *name);

/* The op that the text describes, or the library's own of that name. */
shapecut_status sc_op_learn(const char *text, const sc_op **op);

/* The library's own, or else the one of that name that was learnt last; or NULL. */
const sc_op *sc_known_op(const char *name);

/* Whether any known op has a key of this name. */
bool sc_known_key(const char *name);

#endif
