/* The tuning of one problem: what is known of its variants, what to measure next, and which wins.
 *
 * The incumbent is the winner that the database held when the search began. The leader is the fastest variant
 * so far. The final, which ends a search, times the best few again in turn. */
#ifndef SC_PROBLEM_SEARCH_H
#define SC_PROBLEM_SEARCH_H

#include "autotune/search/seeds.h"
#include "autotune/search/trial_batch.h"

/* What all the searches of a run share. */
typedef struct {
    sc_testbed *testbed;
    const sc_overlay *overlay;
    sc_tuning_context context; /* of the rows that are read and written */
    sc_seeds seeds;
    const char *family; /* only its variants are tried; NULL for all */
    size_t most_trials; /* of a problem; 0 for no limit */
    bool exhaustive, force;
    /* Told of each variant that fails. */
    void (*rejected)(const sc_problem *problem, const char *variant, const sc_result *result);
} sc_search_options;

typedef enum {
    SC_UNOPENED,
    SC_RUNNING,
    SC_WON,
    SC_KEPT,         /* an earlier run's winner is still fresh */
    SC_CUT_SHORT,    /* the search did not end; there may be a winner so far */
    SC_ONLY_GENERAL, /* there is nothing to tune */
    SC_LOST,         /* see `failure` */
} sc_standing;

const char *sc_standing_name(sc_standing standing);

/* Starts as {0}, then `shape` is set. */
typedef struct {
    const sc_shape *shape;
    sc_standing standing;
    sc_variants variants;
    sc_strategy strategy;
    sc_result *results; /* one for each point */
    sc_hash *hashes;    /* likewise */
    sc_hash scope;      /* a hash of the variants and limits that are searched */
    sc_rows stale;      /* trials that have yet to be marked so in the database */
    size_t winner;      /* or SC_NOWHERE */
    size_t measured, found_stale;
    size_t
        unbuilt; /* variants on which the compiler crashed or hung, and which a later run should try again */
    bool searched; /* only the final is left */
    char *failure;
} sc_problem_search;

/* Lists the variants, and takes in what the database knows of them. */
shapecut_status sc_problem_search_open(sc_problem_search *search, const sc_search_options *options);
void sc_problem_search_free(sc_problem_search *search);

/* Fills an empty batch with up to `most` new trials, or with the final if the search is over or `most` is 0,
 * and starts compiling them. */
void sc_problem_search_plan(sc_problem_search *search, const sc_search_options *options, size_t most,
                            sc_trial_batch *batch);

/* Takes in a batch's results, and writes them and the winner so far in one transaction. */
shapecut_status sc_problem_search_enter(sc_problem_search *search, sc_search_options *options,
                                        const sc_trial_batch *batch);

/* The result of the winner so far, or NULL. */
const sc_result *sc_problem_search_winner(const sc_problem_search *search);

/* A row for a result that has just been measured. */
sc_row sc_search_row(const sc_search_options *options, const sc_problem *problem, const char *variant,
                     sc_hash source, const sc_result *result);

/* Whether the source, the compiler and the driver are still those that the row was measured with. */
bool sc_search_row_is_fresh(const sc_testbed *testbed, const sc_problem *problem, const sc_row *row);

/* Whether the challenger is faster by more than the noise in their times. */
bool sc_unseats(const sc_result *challenger, const sc_result *incumbent);

#endif
