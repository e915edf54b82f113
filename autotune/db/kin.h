/* The kin of a model's step: the same step, tuned at other lengths of context. Its products run as fast at
 * any length, and its attention about as fast at a length that is near. */
#ifndef SC_KIN_H
#define SC_KIN_H

#include "autotune/db/database.h"

typedef SC_LIST(const sc_row *) sc_kin;

/* Fills an empty list with the winners of the kin of `step` that may serve `wanted.problem` on `wanted.arch`.
 * Those that were tuned nearest to `length`, the step's own, come first. */
void sc_kin_find(const sc_rows *winners, const sc_tuning_context *step, int64_t length, sc_filter wanted,
                 sc_kin *found);

#endif
