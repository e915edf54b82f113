/* Chooses a sequence's kernels again, by the time of the whole cycle.
 *
 * A kernel that is the fastest after itself need not be the fastest between two others: it can start early
 * only where its predecessor leaves room on an SM. So, starting from the best of several lineups, this
 * changes one kernel at a time, and keeps each change that makes the cycle faster. */
#ifndef SC_SEQUENCE_SEARCH_H
#define SC_SEQUENCE_SEARCH_H

#include "autotune/search/problem_search.h"

/* Starts as {0}, then the first group of fields is set. */
typedef struct {
    const sc_sequence *sequence;
    const sc_problem_search *const
        *searches;               /* of its problems alone, in the order of its shapes; all have ended */
    double deadline, time_limit; /* as in sc_request */
    const atomic_bool *interrupted;
    void (*report)(const sc_sequence *sequence, size_t trials);
    void (*rejected)(const sc_sequence *sequence,
                     const sc_result *result); /* told of each lineup that fails */

    sc_standing standing;
    size_t trials;
    /* The microseconds of one cycle, or 0 if unknown: with the kernels that a user has without tuning, with
     * the winners of the problems alone, and with the winners of this search. */
    double untuned, alone, tuned;
    sc_strings winners; /* a variant for each problem; empty where only general kernels serve it */
    char *failure;
} sc_sequence_search;

/* Writes the winners to the database, under the context of `options` and the sequence. Even past the deadline
 * it compares the lineups that it starts from, so that the result is never slower than the untuned one. */
shapecut_status sc_sequence_search_run(sc_sequence_search *search, const sc_search_options *options);
void sc_sequence_search_free(sc_sequence_search *search);

#endif
