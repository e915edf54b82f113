#include "autotune/search/trial_batch.h"

#include "autotune/measure/timing.h"

#include <stdlib.h>

enum { ROUNDS = 3 };

typedef struct {
    const sc_rig *rig;
    sc_meter *meter;
    sc_step *step;
    const atomic_bool *stop;
} runner;

/* False if there is no result. */
static bool measure(const runner *run, sc_trial *trial, sc_request request, sc_result *result) {
    sc_step *step = run->step;
    if (step->failure || atomic_load(run->stop) || (step->deadline > 0 && sc_now() >= step->deadline))
        return false;
    request.time = true;
    request.seconds = step->seconds;
    request.deadline = step->deadline;
    sc_reading reading;
    if (sc_candidate_measure(run->rig, run->meter, &trial->candidate, request, &reading) != SHAPECUT_OK)
        step->failure = sc_sprintf("%s", shapecut_last_error());
    else if (trial->candidate.unbuilt && (step->final || trial->is_incumbent))
        step->failure = sc_sprintf("%s", reading.result.reason);
    *result = reading.result;
    return !step->failure && !reading.cut_short && !trial->candidate.unbuilt;
}

static void run_heat(const runner *run, sc_trial *trial) {
    sc_step *step = run->step;
    trial->judged = measure(run, trial, (sc_request){.verify = true, .leader = step->leader}, &trial->result);
    const double time = trial->result.microseconds;
    if (trial->judged && time > 0 && (step->leader == 0 || time < step->leader))
        step->leader = time;
}

/* The finalists take turns, so that a drift in the clocks falls on all alike. One of them will ship, so each
 * is verified again, on harder inputs. */
static void run_final(const runner *run) {
    const size_t count = run->step->trials.count;
    sc_trial *trials = run->step->trials.items;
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

void sc_step_run(const sc_rig *rig, sc_meter *meter, sc_step *step, const atomic_bool *stop,
                 atomic_size_t *finished) {
    const runner run = {rig, meter, step, stop};
    if (step->final)
        run_final(&run);
    for (size_t i = 0; i < step->trials.count; i++) {
        if (!step->final && !step->trials.items[i].judged)
            run_heat(&run, &step->trials.items[i]);
        sc_candidate_free(&step->trials.items[i].candidate);
        atomic_fetch_add(finished, 1);
    }
}

void sc_step_free(sc_step *step) {
    for (size_t i = 0; i < step->trials.count; i++)
        sc_candidate_free(&step->trials.items[i].candidate);
    free(step->trials.items);
    free(step->failure);
    *step = (sc_step){0};
}
