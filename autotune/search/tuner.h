/* Runs many searches at once, so that all cores compile while each device measures. */
#ifndef SC_TUNER_H
#define SC_TUNER_H

#include "autotune/search/problem_search.h"

typedef struct {
    size_t problems, finished, trials;
    double seconds_left; /* an estimate; negative while there is none */
} sc_progress;

typedef struct {
    sc_search_options options;
    sc_client *const *clients; /* open, on devices of one model */
    size_t client_count;
    size_t cores;
    double deadline;   /* on sc_now's clock, or 0 for none */
    double time_limit; /* of one candidate; 0 for the client's own */
    const atomic_bool *interrupted;
    void (*report)(const sc_progress *progress); /* called several times a second */
} sc_tuner;

/* Returns when every search has ended, the deadline has come or the user interrupts; all that was measured is
 * then in the database. The searches' standings tell how each fared. */
shapecut_status sc_tune(sc_tuner *tuner, sc_problem_search *searches, size_t count);

#endif
