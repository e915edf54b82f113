/* This thread alone talks to the templates and the database. It plans steps, whose kernels then compile in
 * the background, and hands them to the stations, until enough are under way to keep every core busy. */
#include "autotune/search/tuner.h"

#include "autotune/measure/timing.h"
#include "autotune/search/device_queue.h"

#include <math.h>
#include <stdlib.h>

enum {
    TYPICAL_TRIALS = 55,
    BACKLOG_PER_CORE = 5,
    HARDLY_MATTERS = 16, /* times less urgent than the most urgent problem */
    LEAST_BACKLOG = 16,  /* of a station: more than one step, so that it need not wait for the next */
};

static const double POLL_SECONDS = 0.1;
static const double SEARCH_SHARE = 0.9;         /* of a budget; the rest is for the finals */
static const double FIRST_GUESS_PER_CORE = 1.5; /* trials a second */

/* A contest's place in the run. It stays on one station, since even GPUs of one model differ a little. */
typedef struct {
    sc_step step; /* first, so that a step leads back to its lane */
    sc_contest *contest;
    size_t station, steps;
    bool busy;
} lane;

typedef struct {
    sc_tuner *tuner;
    sc_stations *stations;
    lane *lanes;
    size_t count, busy;
    double began;
} run;

static bool is_open(const sc_contest *contest) {
    return contest->standing == SC_UNOPENED || contest->standing == SC_RUNNING;
}

/* The time left until a share of the budget is spent. */
static double time_left(const sc_tuner *tuner, double share) {
    return tuner->budget > 0 ? tuner->start + share * tuner->budget - sc_now() : INFINITY;
}

static size_t idlest_station(const run *state) {
    size_t idlest = 0;
    for (size_t i = 1; i < state->tuner->meter_count; i++)
        if (sc_stations_backlog(state->stations, i) < sc_stations_backlog(state->stations, idlest))
            idlest = i;
    return idlest;
}

static bool has_room(const run *state, size_t station) {
    const size_t share = BACKLOG_PER_CORE * state->tuner->cores / state->tuner->meter_count;
    return sc_stations_backlog(state->stations, station) < (share > LEAST_BACKLOG ? share : LEAST_BACKLOG);
}

/* Without a budget, problems end one after another, so that a run that is killed leaves the most behind. With
 * one, each gets a first step, and further steps go where the model spends its time. */
static double urgency(const run *state, const lane *entry) {
    const sc_contest *contest = entry->contest;
    if (state->tuner->budget == 0)
        return entry->steps > 0;
    if (!entry->steps)
        return INFINITY;
    const double time = contest->winner == SC_NOWHERE ? 0 : contest->results[contest->winner].microseconds;
    return (double)contest->shape->count * time / (double)entry->steps;
}

/* While a budget lasts, problems that hardly matter wait for those that do, even if that idles some cores. */
static double least_urgency(const run *state) {
    double most = 0;
    for (const lane *entry = state->lanes; entry < state->lanes + state->count; entry++)
        if (entry->steps && is_open(entry->contest))
            most = fmax(most, urgency(state, entry));
    return state->tuner->budget > 0 && time_left(state->tuner, SEARCH_SHARE) > 0 ? most / HARDLY_MATTERS : 0;
}

static lane *most_urgent(const run *state) {
    const size_t idlest = idlest_station(state);
    const double least = least_urgency(state);
    lane *best = NULL;
    for (lane *entry = state->lanes; entry < state->lanes + state->count; entry++) {
        if (entry->busy || !is_open(entry->contest) || urgency(state, entry) < least)
            continue;
        if (!entry->steps)
            entry->station = idlest;
        if (has_room(state, entry->station) && (!best || urgency(state, entry) > urgency(state, best)))
            best = entry;
    }
    return best;
}

/* Trials a second. The guess counts for one second, so that it fades. */
static double pace(const run *state) {
    return ((double)sc_stations_finished(state->stations) +
            FIRST_GUESS_PER_CORE * (double)state->tuner->cores) /
           (sc_now() - state->began + 1);
}

/* Under a tight budget first steps shrink, so that the last problem still gets one. */
static size_t step_size(const run *state, const lane *entry) {
    const double left = time_left(state->tuner, SEARCH_SHARE);
    if (isinf(left) || entry->steps)
        return left > 0 ? SIZE_MAX : 0;
    double trials = left * pace(state), waiting = 0;
    for (size_t i = 0; i < state->tuner->meter_count; i++)
        trials -= (double)sc_stations_backlog(state->stations, i);
    for (size_t i = 0; i < state->count; i++)
        waiting += !state->lanes[i].steps && is_open(state->lanes[i].contest);
    return (size_t)fmax(1, trials / waiting);
}

static shapecut_status dispatch(run *state, lane *entry) {
    const sc_tuner *tuner = state->tuner;
    sc_contest *contest = entry->contest;
    if (contest->standing == SC_UNOPENED) {
        const shapecut_status status = sc_contest_open(contest, &tuner->rules);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", sc_problem_spell(&contest->shape->problem).text);
    }
    if (contest->standing != SC_RUNNING)
        return SHAPECUT_OK;
    sc_contest_plan(contest, &tuner->rules, step_size(state, entry), &entry->step);
    entry->step.seconds = tuner->time_limit;
    if (tuner->budget > 0)
        entry->step.deadline =
            tuner->start + tuner->budget * (entry->step.final || !entry->steps ? 1 : SEARCH_SHARE);
    entry->steps++;
    entry->busy = true;
    state->busy++;
    sc_stations_give(state->stations, entry->station, &entry->step);
    return SHAPECUT_OK;
}

static shapecut_status collect(run *state, double seconds, bool record) {
    lane *entry = (lane *)sc_stations_take(state->stations, seconds);
    if (!entry)
        return SHAPECUT_OK;
    const shapecut_status status =
        record ? sc_contest_enter(entry->contest, &state->tuner->rules, &entry->step) : SHAPECUT_OK;
    sc_step_free(&entry->step);
    entry->busy = false;
    state->busy--;
    return status;
}

static double trials_left(const sc_rules *rules, const sc_contest *contest, double typical_space) {
    const bool opened = contest->standing != SC_UNOPENED;
    double expected = opened ? (double)contest->search.space.count : typical_space;
    if (!rules->exhaustive)
        expected = fmin(expected, TYPICAL_TRIALS);
    if (rules->most_trials)
        expected = fmin(expected, (double)rules->most_trials);
    return fmax(0, expected - (opened ? (double)sc_search_tried(&contest->search) : 0)) + 4;
}

static void report(const run *state) {
    sc_progress progress = {.problems = state->count, .trials = sc_stations_finished(state->stations)};
    double left = 0, space = TYPICAL_TRIALS;
    for (size_t i = 0; i < state->count; i++) {
        const sc_contest *contest = state->lanes[i].contest;
        if (contest->search.space.count)
            space = (double)contest->search.space.count;
        if (is_open(contest))
            left += trials_left(&state->tuner->rules, contest, space);
        else
            progress.finished++;
    }
    progress.seconds_left =
        progress.trials ? fmax(0, fmin(left / pace(state), time_left(state->tuner, 1))) : -1;
    state->tuner->report(&progress);
}

static shapecut_status drive(run *state) {
    while (!atomic_load(state->tuner->interrupted) && time_left(state->tuner, 1) > 0) {
        lane *next = most_urgent(state);
        if (!next && !state->busy)
            break;
        if (next)
            SC_TRY(dispatch(state, next));
        SC_TRY(collect(state, next ? 0 : POLL_SECONDS, true));
        report(state);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_tune(sc_tuner *tuner, sc_contest *contests, size_t count) {
    sc_rules *rules = &tuner->rules;
    sc_rig *rig = rules->rig;
    SC_TRY(sc_compiler_identity(rig->compiler, &rig->target, &rig->compiler_identity));
    SC_TRY(sc_hints_load(rules->layers, rig->target.arch, rig->meter.device.name, &rules->hints));
    run state = {.tuner = tuner, .count = count, .began = sc_now()};
    SC_TRY(sc_stations_open(rig, tuner->meters, tuner->meter_count, &state.stations));
    state.lanes = sc_allocate(count, sizeof(lane));
    for (size_t i = 0; i < count; i++)
        state.lanes[i].contest = &contests[i];
    shapecut_status status = drive(&state);
    sc_stations_halt(state.stations);
    while (state.busy) {
        const shapecut_status entered = collect(&state, POLL_SECONDS, status == SHAPECUT_OK);
        status = status == SHAPECUT_OK ? entered : status;
    }
    for (size_t i = 0; i < count; i++)
        if (contests[i].standing == SC_RUNNING)
            contests[i].standing = SC_CUT_SHORT;
    sc_stations_close(state.stations);
    free(state.lanes);
    return status;
}
