#include "autotune/search/trial_batch.h"

#include "autotune/measure/timing.h"

#include <stdlib.h>

enum { ROUNDS = 3 };

typedef struct {
    const sc_testbed *testbed;
    sc_client *client;
    sc_trial_batch *batch;
    const atomic_bool *stop;
} runner;

/* False if there is no result. */
static bool measure(const runner *run, sc_trial *trial, sc_request request, sc_result *result) {
    sc_trial_batch *batch = run->batch;
    if (batch->failure || atomic_load(run->stop) || (batch->deadline > 0 && sc_now() >= batch->deadline))
        return false;
    request.time = true;
    request.seconds = batch->seconds;
    request.deadline = batch->deadline;
    sc_reading reading;
    if (sc_candidate_measure(run->testbed, run->client, &trial->candidate, request, &reading) != SHAPECUT_OK)
        batch->failure = sc_sprintf("%s", shapecut_last_error());
    else if (trial->candidate.unbuilt && (batch->final || trial->is_incumbent))
        batch->failure = sc_sprintf("%s", reading.result.reason);
    *result = reading.result;
    return !batch->failure && !reading.cut_short && !trial->candidate.unbuilt;
}

static void run_trial(const runner *run, sc_trial *trial) {
    sc_trial_batch *batch = run->batch;
    trial->judged =
        measure(run, trial, (sc_request){.verify = true, .leader = batch->leader}, &trial->result);
    const double time = trial->result.microseconds;
    if (trial->judged && time > 0 && (batch->leader == 0 || time < batch->leader))
        batch->leader = time;
}

/* The finalists take turns, so that a drift in the clocks falls on all alike. One of them will ship, so each
 * is verified again, on harder inputs. */
static void run_final(const runner *run) {
    const size_t count = run->batch->trials.count;
    sc_trial *trials = run->batch->trials.items;
    double *times = sc_allocate(count * ROUNDS, sizeof *times);
    bool whole = true;
    for (size_t turn = 0; whole && turn < count * ROUNDS; turn++) {
        const size_t round = turn / count, i = turn % count;
        sc_result result;
        if (trials[i].judged)
            continue;
        whole = measure(run, &trials[i], (sc_request){.verify = !round, .outliers = !round}, &result);
        if (!whole)
            break;
        times[i * ROUNDS + round] = result.microseconds;
        trials[i].judged = !sc_verdict_is_right(result.verdict);
        if (!round || trials[i].judged)
            trials[i].result = result;
    }
    for (size_t i = 0; whole && i < count; i++) {
        if (!trials[i].judged)
            sc_summarise_times(times + i * ROUNDS, ROUNDS, &trials[i].result);
        trials[i].judged = true;
    }
    free(times);
}

void sc_trial_batch_run(const sc_testbed *testbed, sc_client *client, sc_trial_batch *batch,
                        const atomic_bool *stop, atomic_size_t *finished) {
    const runner run = {testbed, client, batch, stop};
    if (batch->final)
        run_final(&run);
    for (size_t i = 0; i < batch->trials.count; i++) {
        if (!batch->final && !batch->trials.items[i].judged)
            run_trial(&run, &batch->trials.items[i]);
        sc_candidate_free(&batch->trials.items[i].candidate);
        atomic_fetch_add(finished, 1);
    }
}

void sc_trial_batch_free(sc_trial_batch *batch) {
    for (size_t i = 0; i < batch->trials.count; i++)
        sc_candidate_free(&batch->trials.items[i].candidate);
    free(batch->trials.items);
    free(batch->failure);
    *batch = (sc_trial_batch){0};
}
