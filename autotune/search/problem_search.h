/* The tuning of one problem: what is known of its variants, what to measure next, and who wins. */
#ifndef SC_PROBLEM_SEARCH_H
#define SC_PROBLEM_SEARCH_H

#include "autotune/search/seeds.h"
#include "autotune/search/trial_batch.h"

/* What all the contests of a run share. */
typedef struct {
    sc_rig *rig;
    const sc_layers *layers;
    sc_hints hints;
    const char *family; /* only its variants are tried; NULL for all */
    size_t most_trials; /* of a problem; 0 for no limit */
    bool exhaustive, force;
    /* Told of each variant that fails. */
    void (*rejected)(const sc_problem *problem, const char *variant, const sc_result *result);
} sc_rules;

typedef enum {
    SC_UNOPENED,
    SC_RUNNING,
    SC_WON,
    SC_KEPT,         /* an earlier run's winner is still fresh */
    SC_CUT_SHORT,    /* the search did not end; there may be a winner so far */
    SC_ONLY_GENERAL, /* there is nothing to tune */
    SC_LOST,         /* see `failure` */
} sc_standing;

/* Starts as {0}, then `shape` is set. */
typedef struct {
    const sc_shape *shape;
    sc_standing standing;
    sc_variants variants;
    sc_search search;
    sc_result *results; /* one for each point */
    sc_hash *hashes;    /* likewise */
    sc_hash terms;      /* of the search: its variants and its limits */
    sc_records stale;   /* trials that have yet to be marked so in the database */
    size_t winner;      /* or SC_NOWHERE */
    size_t measured, found_stale;
    bool searched; /* only the final is left */
    bool skipped;  /* a variant could not be built, and a later run should try it again */
    char *failure;
} sc_contest;

/* Lists the variants, and takes in what the database knows of them. */
shapecut_status sc_contest_open(sc_contest *contest, const sc_rules *rules);
void sc_contest_free(sc_contest *contest);

/* Fills an empty step with up to `most` new trials, or with the final if the search is over or `most` is 0,
 * and starts compiling them. */
void sc_contest_plan(sc_contest *contest, const sc_rules *rules, size_t most, sc_step *step);

/* Takes in a step's results, and writes them and the winner so far in one transaction. */
shapecut_status sc_contest_enter(sc_contest *contest, sc_rules *rules, const sc_step *step);

/* Whether the challenger is faster by more than the noise in their times. */
bool sc_unseats(const sc_result *challenger, const sc_result *incumbent);

#endif
