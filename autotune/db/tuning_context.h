/* The circumstances in which a row was measured, such as "without=wgmma sequence=8c1f0b7a52d3e694". They are
 * part of the row's key, so that such a winner never replaces the one for the problem alone, whose context is
 * empty. */
#ifndef SC_TUNING_CONTEXT_H
#define SC_TUNING_CONTEXT_H

#include "gen/lua/generator.h"

typedef struct {
    char text[sizeof(sc_left_out) + 64];
} sc_tuning_context;

/* `left_out` is as sc_generator_leave_out spells it, and `sequence` is a sequence's id. Either may be empty.
 */
sc_tuning_context sc_tuning_context_make(const char *left_out, const char *sequence);

sc_left_out sc_tuning_context_left_out(const sc_tuning_context *context);
bool sc_tuning_context_has_sequence(const sc_tuning_context *context);

/* Whether both are of one step, at two lengths of context. */
bool sc_tuning_contexts_are_kin(const sc_tuning_context *first, const sc_tuning_context *second);

#endif
