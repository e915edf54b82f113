/* The memory that the kernels still in flight may be writing.
 *
 * A plain launch starts only when all before it have ended, but it and any of the chained ones since may
 * still be running. So an op can be chained unless one of those writes what it reads early. */
#ifndef SC_HAZARDS_H
#define SC_HAZARDS_H

#include "runtime/schema/bind.h"

/* Starts as {0}. */
typedef struct {
    void *ranges; /* a search tree */
} sc_hazards;

/* Notes what a launch writes. A plain one, or one that waits first, makes the others past. After a failure,
 * more may be noted than is written, but never less. */
shapecut_status sc_hazards_add(sc_hazards *hazards, const sc_problem *problem, const sc_binding *binding);

/* Whether the call reads any of that memory early. */
bool sc_hazards_meet(const sc_hazards *hazards, const sc_op *op, const sc_binding *binding);

/* Whether either of two calls of the op writes what the other reads or writes. */
bool sc_calls_conflict(const sc_op *op, const sc_binding *first, const sc_binding *second);

void sc_hazards_clear(sc_hazards *hazards);

#endif
