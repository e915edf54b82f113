/* The changes that the search of a sequence tries on its best lineup. */
#ifndef SC_SEQUENCE_MOVES_H
#define SC_SEQUENCE_MOVES_H

#include "autotune/search/problem_search.h"
#include "autotune/search/sequence_bench.h"

typedef struct {
    enum {
        SC_MOVE_VARIANT,  /* another variant that was fast alone, with the present carve-out */
        SC_MOVE_TRIGGER,  /* another value of `early`, which says when a kernel lets the next one start */
        SC_MOVE_CARVEOUT, /* another percentage of the SM's memory as shared memory, or the driver's choice */
    } kind;
    size_t position; /* of the problem in the sequence's shapes; SC_NOWHERE changes every problem */
    const char *variant;
    int64_t value;
} sc_move;

typedef SC_LIST(sc_move) sc_moves;

/* Fills an empty list, with the problems that take the most time first. `searches` are those of the problems
 * alone, and the moves point into them. */
void sc_moves_list(const sc_sequence *sequence, const sc_problem_search *const *searches, bool thorough,
                   sc_moves *moves);

/* False if the move does not apply: the variant has no such parameter, or the templates refuse the value. */
bool sc_move_apply(const sc_move *move, sc_sequence_bench *bench, const sc_lineup *from, sc_lineup *to);

#endif
