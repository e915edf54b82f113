#include "autotune/search/problem_search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Without the upper limit, one disturbed timing would shield an incumbent from any challenger. */
static const double LEAST_NOISE = 0.005, MOST_NOISE = 0.1;

bool sc_unseats(const sc_result *challenger, const sc_result *incumbent) {
    const double noise = fmin(MOST_NOISE, fmax(LEAST_NOISE, fmax(challenger->spread, incumbent->spread)));
    return challenger->microseconds * (1 + noise) < incumbent->microseconds;
}

static void set_result(sc_contest *contest, size_t point, const sc_result *result, sc_hash hash) {
    contest->results[point] = *result;
    contest->hashes[point] = hash;
    contest->search.entries[point].tried = true;
    contest->search.entries[point].microseconds =
        sc_verdict_is_right(result->verdict) ? result->microseconds : 0;
}

/* Leaves out the other families, and sums up what is left. A winner is final only under the same terms. */
static size_t set_terms(sc_contest *contest, const sc_rules *rules) {
    sc_buffer text = {0};
    size_t allowed = 0;
    sc_buffer_printf(&text, "%d %zu", rules->exhaustive, rules->most_trials);
    for (size_t i = 0; i < contest->search.space.count; i++) {
        const sc_point *point = &contest->search.space.points[i];
        contest->search.entries[i].excluded =
            rules->family && strcmp(rules->family, point->variant.family) != 0;
        if (!contest->search.entries[i].excluded) {
            sc_buffer_printf(&text, "\n%s", point->text);
            allowed++;
        }
    }
    snprintf(contest->terms.hex, sizeof contest->terms.hex, "%016llx",
             (unsigned long long)XXH64(text.data, text.size, 0));
    sc_buffer_free(&text);
    return allowed;
}

static bool is_fresh(const sc_contest *contest, const sc_rig *rig, const sc_record *record) {
    return strcmp(record->driver, rig->meter.device.driver_version) == 0 &&
           strcmp(record->compiler, rig->compiler_identity) == 0 &&
           strcmp(record->source.hex,
                  sc_variant_hash(rig->generator, &contest->shape->problem, &rig->target, record->variant)
                      .hex) == 0;
}

static void recall_trial(sc_contest *contest, const sc_rules *rules, const sc_record *trial) {
    const size_t point = sc_space_find(&contest->search.space, trial->variant);
    if (trial->result.verdict == SC_STALE)
        return;
    if (point == SC_NOWHERE || !is_fresh(contest, rules->rig, trial)) {
        *SC_PUSH(&contest->stale) = *trial;
        contest->found_stale++;
    } else if (!rules->force &&
               (!contest->search.entries[point].excluded || point == contest->search.incumbent)) {
        set_result(contest, point, &trial->result, trial->source);
    }
}

static void keep_if_settled(sc_contest *contest, const sc_rules *rules, const sc_record *winner) {
    const size_t point = contest->search.incumbent;
    if (rules->force || contest->stale.count || point == SC_NOWHERE || winner->result.verdict != SC_SETTLED ||
        strcmp(winner->search.hex, contest->terms.hex) != 0 || !is_fresh(contest, rules->rig, winner))
        return;
    contest->standing = SC_KEPT;
    contest->winner = point;
    contest->results[point] = winner->result;
}

/* A shipped winner is the incumbent too, but only one in the user's database spares the search. */
static shapecut_status recall(sc_contest *contest, const sc_rules *rules) {
    const sc_spelling spelling = sc_problem_spell(&contest->shape->problem);
    const sc_filter filter = {spelling.text, rules->rig->target.arch, rules->rig->meter.device.name};
    sc_records winners = {0}, trials = {0};
    shapecut_status status = sc_database_read(rules->layers->own, SC_WINNERS, filter, &winners);
    const bool own = winners.count;
    if (status == SHAPECUT_OK && !own)
        status = sc_layers_winners(rules->layers, filter, &winners);
    if (winners.count)
        contest->search.incumbent = sc_space_find(&contest->search.space, winners.items[0].variant);
    if (status == SHAPECUT_OK)
        status = sc_database_read(rules->layers->own, SC_TRIALS, filter, &trials);
    for (size_t i = 0; i < trials.count; i++)
        recall_trial(contest, rules, &trials.items[i]);
    if (status == SHAPECUT_OK && own)
        keep_if_settled(contest, rules, &winners.items[0]);
    free(winners.items);
    free(trials.items);
    return status;
}

static void lose(sc_contest *contest, const char *failure) {
    contest->standing = SC_LOST;
    contest->failure = sc_sprintf("%s", failure);
}

shapecut_status sc_contest_open(sc_contest *contest, const sc_rules *rules) {
    const sc_rig *rig = rules->rig;
    contest->standing = SC_RUNNING;
    contest->winner = SC_NOWHERE;
    SC_TRY(sc_generator_variants(rig->generator, &contest->shape->problem, &rig->target, &contest->variants));
    SC_TRY(sc_search_begin(&contest->variants, &contest->search));
    contest->search.exhaustive = rules->exhaustive;
    contest->results = sc_allocate(contest->variants.all.count, sizeof *contest->results);
    contest->hashes = sc_allocate(contest->variants.all.count, sizeof *contest->hashes);
    if (!contest->variants.all.count)
        contest->standing = SC_ONLY_GENERAL;
    else if (!set_terms(contest, rules))
        lose(contest,
             "it has no variant of that family; 'shapecut gen --all --list' names those that it has");
    return contest->standing == SC_RUNNING ? recall(contest, rules) : SHAPECUT_OK;
}

void sc_contest_free(sc_contest *contest) {
    sc_search_free(&contest->search);
    sc_strings_free(&contest->variants.all);
    free(contest->results);
    free(contest->hashes);
    free(contest->stale.items);
    free(contest->failure);
}

static void choose_points(sc_contest *contest, const sc_rules *rules, size_t most, sc_indices *points) {
    const size_t tried = sc_search_tried(&contest->search);
    const size_t left = rules->most_trials > tried ? rules->most_trials - tried : 0;
    contest->searched = contest->searched || (rules->most_trials && !left);
    if (contest->searched || !most)
        return;
    sc_indices hints = {0};
    sc_hints_for(&rules->hints, &contest->shape->problem, &contest->search.space, &hints);
    sc_search_propose(&contest->search, &hints, rules->most_trials && left < most ? left : most, points);
    contest->searched = !points->count;
    free(hints.items);
}

void sc_contest_plan(sc_contest *contest, const sc_rules *rules, size_t most, sc_step *step) {
    sc_indices points = {0};
    choose_points(contest, rules, most, &points);
    step->final = !points.count;
    if (step->final)
        sc_search_finalists(&contest->search, &points);
    const size_t leader = sc_search_leader(&contest->search);
    step->leader = leader == SC_NOWHERE ? 0 : contest->results[leader].microseconds;
    for (size_t i = 0; i < points.count; i++) {
        sc_trial *trial = SC_PUSH(&step->trials);
        trial->point = points.items[i];
        trial->is_incumbent = trial->point == contest->search.incumbent;
        trial->judged =
            sc_candidate_begin(rules->rig, &contest->shape->problem,
                               contest->variants.all.items[trial->point], &trial->candidate) != SHAPECUT_OK;
        if (trial->judged)
            sc_result_reject(&trial->result, SC_REFUSED, shapecut_last_error());
    }
    free(points.items);
}

/* SC_NOWHERE unless the step is a final that all came through. If one fails, the next best gets its place. */
static size_t best_finalist(const sc_step *step) {
    const sc_trial *best = NULL;
    for (size_t i = 0; step->final && i < step->trials.count; i++) {
        const sc_trial *trial = &step->trials.items[i];
        if (!trial->judged || !sc_verdict_is_right(trial->result.verdict))
            return SC_NOWHERE;
        if (!best || trial->result.microseconds < best->result.microseconds)
            best = trial;
    }
    return best ? best->point : SC_NOWHERE;
}

static void judge(sc_contest *contest, const sc_step *step) {
    const sc_search *search = &contest->search;
    const size_t finalist = best_finalist(step);
    contest->winner = finalist != SC_NOWHERE ? finalist : sc_search_leader(search);
    if (search->incumbent != SC_NOWHERE && search->entries[search->incumbent].microseconds > 0 &&
        !sc_unseats(&contest->results[contest->winner], &contest->results[search->incumbent]))
        contest->winner = search->incumbent;
    if (step->failure)
        lose(contest, step->failure);
    else if (finalist != SC_NOWHERE)
        contest->standing = contest->searched && !contest->skipped ? SC_WON : SC_CUT_SHORT;
    else if (step->final && !step->trials.count && contest->searched)
        lose(contest, "no variant that was tried is right; 'shapecut db show --trials' says why");
    else if (step->final && !step->trials.count)
        contest->standing = SC_CUT_SHORT;
}

static sc_record make_record(const sc_contest *contest, const sc_rig *rig, size_t point) {
    const sc_device *device = &rig->meter.device;
    sc_record record = {
        .sm_count = device->sm_count,
        .bandwidth_gbs = device->bandwidth_gbs,
        .source = contest->hashes[point],
        .result = contest->results[point],
    };
    SC_SET_TEXT(record.problem, sc_problem_spell(&contest->shape->problem).text);
    SC_SET_TEXT(record.arch, rig->target.arch);
    SC_SET_TEXT(record.device, device->name);
    SC_SET_TEXT(record.variant, contest->variants.all.items[point]);
    SC_SET_TEXT(record.driver, device->driver_version);
    SC_SET_TEXT(record.compiler, rig->compiler_identity);
    sc_record_stamp(&record);
    return record;
}

/* An incumbent that has not been measured yet keeps its row. A winner that has since failed loses it. */
static shapecut_status write_winner(const sc_contest *contest, const sc_rules *rules, size_t previous) {
    const sc_search *search = &contest->search;
    if (search->incumbent != SC_NOWHERE && !search->entries[search->incumbent].tried)
        return SHAPECUT_OK;
    const size_t deposed = previous != SC_NOWHERE ? previous : search->incumbent;
    if (contest->winner == SC_NOWHERE && deposed == SC_NOWHERE)
        return SHAPECUT_OK;
    sc_record record =
        make_record(contest, rules->rig, contest->winner != SC_NOWHERE ? contest->winner : deposed);
    if (contest->winner == SC_NOWHERE)
        return sc_database_remove(rules->layers->own, SC_WINNERS, &record);
    record.search = contest->terms;
    record.result.verdict = contest->standing == SC_WON ? SC_SETTLED : SC_PARTIAL;
    return sc_database_put(rules->layers->own, SC_WINNERS, &record);
}

static shapecut_status write_step(sc_contest *contest, const sc_rules *rules, const sc_step *step,
                                  size_t previous) {
    sc_database *database = rules->layers->own;
    for (; contest->stale.count; contest->stale.count--) {
        sc_record *stale = &contest->stale.items[contest->stale.count - 1];
        stale->result.verdict = SC_STALE;
        SC_TRY(sc_database_put(database, SC_TRIALS, stale));
    }
    for (size_t i = 0; i < step->trials.count; i++)
        if (step->trials.items[i].judged) {
            const sc_record record = make_record(contest, rules->rig, step->trials.items[i].point);
            SC_TRY(sc_database_put(database, SC_TRIALS, &record));
        }
    return write_winner(contest, rules, previous);
}

shapecut_status sc_contest_enter(sc_contest *contest, sc_rules *rules, const sc_step *step) {
    const sc_problem *problem = &contest->shape->problem;
    size_t judged = 0;
    for (size_t i = 0; i < step->trials.count; i++) {
        const sc_trial *trial = &step->trials.items[i];
        if (trial->candidate.unbuilt) {
            contest->search.entries[trial->point].excluded = contest->skipped = true;
            rules->rejected(problem, trial->candidate.variant, &trial->result);
        }
        if (!trial->judged)
            continue;
        judged++;
        set_result(contest, trial->point, &trial->result, trial->candidate.hash);
        if (!sc_verdict_is_right(trial->result.verdict))
            rules->rejected(problem, trial->candidate.variant, &trial->result);
    }
    contest->measured += step->final ? 0 : judged;
    const size_t previous = contest->winner;
    judge(contest, step);
    if (!judged && step->trials.count)
        return SHAPECUT_OK;
    if (contest->winner != SC_NOWHERE)
        sc_hints_set(&rules->hints, problem, contest->variants.all.items[contest->winner]);
    SC_TRY(sc_database_begin(rules->layers->own));
    return sc_database_end(rules->layers->own, write_step(contest, rules, step, previous));
}
