/* A few variants of one problem, which compile together and are then measured on one fixture. */
#ifndef SC_TRIAL_BATCH_H
#define SC_TRIAL_BATCH_H

#include "autotune/measure/testbed.h"

#include <stdatomic.h>

typedef struct {
    size_t point; /* in the problem's space */
    sc_candidate candidate;
    sc_result result;
    bool is_incumbent;
    bool judged; /* `result` holds a verdict */
} sc_trial;

typedef struct {
    SC_LIST(sc_trial) trials;
    bool final;               /* the trials are finalists, to be measured in turn several times */
    double leader;            /* the time to beat, or 0 */
    double seconds, deadline; /* as in sc_request */
    char *failure;            /* why the problem cannot be measured at all, or NULL */
} sc_trial_batch;

/* Measures the trials until the deadline, or until `stop` is set. Adds 1 to `finished` for each trial, even
 * for one that was not reached. */
void sc_trial_batch_run(const sc_testbed *testbed, sc_client *client, sc_trial_batch *batch,
                        const atomic_bool *stop, atomic_size_t *finished);
void sc_trial_batch_free(sc_trial_batch *batch);

#endif
