/* This thread alone talks to the templates and the database. It plans batches of trials, whose kernels then
 * compile in the background, and hands them to the queues, until enough are under way to keep every core
 * busy. */
#include "autotune/search/tuner.h"

#include "autotune/measure/timing.h"
#include "autotune/search/device_queue.h"

#include <math.h>
#include <stdlib.h>

enum {
    TYPICAL_TRIALS = 55,
    BACKLOG_PER_CORE = 5,
    HARDLY_MATTERS = 16, /* a problem that is this many times less urgent than the most urgent one waits */
    LEAST_BACKLOG = 16,  /* trials in a queue: more than one batch, so that the device need not wait */
};

static const double POLL_SECONDS = 0.1;
static const double SEARCH_SHARE = 0.9;         /* of a budget; the rest is for the finals */
static const double FIRST_GUESS_PER_CORE = 1.5; /* trials a second */

/* A search and its present batch. A search stays on one device's queue, since even GPUs of one model differ a
 * little. */
typedef struct {
    sc_trial_batch batch; /* first, so that a batch leads back to its entry */
    sc_problem_search *search;
    size_t queue, batches;
    bool busy;
} schedule_entry;

typedef struct {
    sc_tuner *tuner;
    sc_device_queues *queues;
    schedule_entry *entries;
    size_t count, busy;
    double began;
} run;

static bool is_open(const sc_problem_search *search) {
    return search->standing == SC_UNOPENED || search->standing == SC_RUNNING;
}

/* When this share of the time until the deadline will have passed. */
static double moment(const run *state, double share) {
    return state->began + share * (state->tuner->deadline - state->began);
}

static double time_left(const run *state, double share) {
    return state->tuner->deadline > 0 ? moment(state, share) - sc_now() : INFINITY;
}

static size_t idlest_queue(const run *state) {
    size_t idlest = 0;
    for (size_t i = 1; i < state->tuner->client_count; i++)
        if (sc_device_queues_backlog(state->queues, i) < sc_device_queues_backlog(state->queues, idlest))
            idlest = i;
    return idlest;
}

static bool has_room(const run *state, size_t queue) {
    const size_t share = BACKLOG_PER_CORE * state->tuner->cores / state->tuner->client_count;
    return sc_device_queues_backlog(state->queues, queue) < (share > LEAST_BACKLOG ? share : LEAST_BACKLOG);
}

/* Without a budget, problems end one after another, so that a run that is killed leaves the most behind. With
 * one, each gets a first batch, and further batches go where the model spends its time. */
static double urgency(const run *state, const schedule_entry *entry) {
    const sc_problem_search *search = entry->search;
    if (state->tuner->deadline == 0)
        return entry->batches > 0;
    if (!entry->batches)
        return INFINITY;
    const double time = search->winner == SC_NOWHERE ? 0 : search->results[search->winner].microseconds;
    return (double)search->shape->count * time / (double)entry->batches;
}

/* While a budget lasts, problems that hardly matter wait for those that do, even if that idles some cores. */
static double least_urgency(const run *state) {
    double most = 0;
    for (const schedule_entry *entry = state->entries; entry < state->entries + state->count; entry++)
        if (entry->batches && is_open(entry->search))
            most = fmax(most, urgency(state, entry));
    return state->tuner->deadline > 0 && time_left(state, SEARCH_SHARE) > 0 ? most / HARDLY_MATTERS : 0;
}

static schedule_entry *most_urgent(const run *state) {
    const size_t idlest = idlest_queue(state);
    const double least = least_urgency(state);
    schedule_entry *best = NULL;
    for (schedule_entry *entry = state->entries; entry < state->entries + state->count; entry++) {
        if (entry->busy || !is_open(entry->search) || urgency(state, entry) < least)
            continue;
        if (!entry->batches)
            entry->queue = idlest;
        if (has_room(state, entry->queue) && (!best || urgency(state, entry) > urgency(state, best)))
            best = entry;
    }
    return best;
}

/* Trials a second. A first guess counts as one second of measurements, so that its weight fades. */
static double pace(const run *state) {
    return ((double)sc_device_queues_finished(state->queues) +
            FIRST_GUESS_PER_CORE * (double)state->tuner->cores) /
           (sc_now() - state->began + 1);
}

/* Under a tight budget first batches shrink, so that the last problem still gets one. */
static size_t batch_size(const run *state, const schedule_entry *entry) {
    const double left = time_left(state, SEARCH_SHARE);
    if (isinf(left) || entry->batches)
        return left > 0 ? SIZE_MAX : 0;
    double trials = left * pace(state), waiting = 0;
    for (size_t i = 0; i < state->tuner->client_count; i++)
        trials -= (double)sc_device_queues_backlog(state->queues, i);
    for (size_t i = 0; i < state->count; i++)
        waiting += !state->entries[i].batches && is_open(state->entries[i].search);
    return (size_t)fmax(1, trials / waiting);
}

static shapecut_status dispatch(run *state, schedule_entry *entry) {
    const sc_tuner *tuner = state->tuner;
    sc_problem_search *search = entry->search;
    if (search->standing == SC_UNOPENED) {
        const shapecut_status status = sc_problem_search_open(search, &tuner->options);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", sc_problem_spell(&search->shape->problem).text);
    }
    if (search->standing != SC_RUNNING)
        return SHAPECUT_OK;
    sc_problem_search_plan(search, &tuner->options, batch_size(state, entry), &entry->batch);
    entry->batch.seconds = tuner->time_limit;
    if (tuner->deadline > 0)
        entry->batch.deadline = moment(state, entry->batch.final || !entry->batches ? 1 : SEARCH_SHARE);
    entry->batches++;
    entry->busy = true;
    state->busy++;
    sc_device_queues_give(state->queues, entry->queue, &entry->batch);
    return SHAPECUT_OK;
}

/* Waits for a batch to come back. Its results are dropped unless `keep` is set. */
static shapecut_status collect(run *state, double seconds, bool keep) {
    schedule_entry *entry = (schedule_entry *)sc_device_queues_take(state->queues, seconds);
    if (!entry)
        return SHAPECUT_OK;
    const shapecut_status status =
        keep ? sc_problem_search_enter(entry->search, &state->tuner->options, &entry->batch) : SHAPECUT_OK;
    sc_trial_batch_free(&entry->batch);
    entry->busy = false;
    state->busy--;
    return status;
}

static double trials_left(const sc_search_options *options, const sc_problem_search *search,
                          double typical_space) {
    const bool opened = search->standing != SC_UNOPENED;
    double expected = opened ? (double)search->strategy.space.count : typical_space;
    if (!options->exhaustive)
        expected = fmin(expected, TYPICAL_TRIALS);
    if (options->most_trials)
        expected = fmin(expected, (double)options->most_trials);
    return fmax(0, expected - (opened ? (double)sc_strategy_tried(&search->strategy) : 0)) + 4;
}

static void report(const run *state) {
    sc_progress progress = {.problems = state->count, .trials = sc_device_queues_finished(state->queues)};
    double left = 0, space = TYPICAL_TRIALS;
    for (size_t i = 0; i < state->count; i++) {
        const sc_problem_search *search = state->entries[i].search;
        if (search->strategy.space.count)
            space = (double)search->strategy.space.count;
        if (is_open(search))
            left += trials_left(&state->tuner->options, search, space);
        else
            progress.finished++;
    }
    progress.seconds_left = progress.trials ? fmax(0, fmin(left / pace(state), time_left(state, 1))) : -1;
    state->tuner->report(&progress);
}

static shapecut_status drive(run *state) {
    while (!atomic_load(state->tuner->interrupted) && time_left(state, 1) > 0) {
        schedule_entry *next = most_urgent(state);
        if (!next && !state->busy)
            break;
        if (next)
            SC_TRY(dispatch(state, next));
        SC_TRY(collect(state, next ? 0 : POLL_SECONDS, true));
        report(state);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_tune(sc_tuner *tuner, sc_problem_search *searches, size_t count) {
    sc_search_options *options = &tuner->options;
    sc_testbed *testbed = options->testbed;
    SC_TRY(sc_compiler_identity(testbed->compiler, &testbed->target, &testbed->compiler_identity));
    const sc_filter own = {NULL, testbed->target.arch, testbed->client.device.name, options->context.text};
    SC_TRY(sc_seeds_load(options->overlay, own, &options->seeds));
    run state = {.tuner = tuner, .count = count, .began = sc_now()};
    SC_TRY(sc_device_queues_open(testbed, tuner->clients, tuner->client_count, &state.queues));
    state.entries = sc_allocate(count, sizeof(schedule_entry));
    for (size_t i = 0; i < count; i++)
        state.entries[i].search = &searches[i];
    shapecut_status status = drive(&state);
    sc_device_queues_halt(state.queues);
    while (state.busy) {
        const shapecut_status entered = collect(&state, POLL_SECONDS, status == SHAPECUT_OK);
        status = status == SHAPECUT_OK ? entered : status;
    }
    for (size_t i = 0; i < count; i++)
        if (searches[i].standing == SC_RUNNING)
            searches[i].standing = SC_CUT_SHORT;
    sc_device_queues_close(state.queues);
    free(state.entries);
    return status;
}
