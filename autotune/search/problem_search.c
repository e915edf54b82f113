#include "autotune/search/problem_search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Without the upper limit, one disturbed timing would shield an incumbent from any challenger. */
static const double LEAST_NOISE = 0.005, MOST_NOISE = 0.1;

const char *sc_standing_name(sc_standing standing) {
    static const char *const names[] = {
        [SC_UNOPENED] = "not reached", [SC_RUNNING] = "running",      [SC_WON] = "tuned",  [SC_KEPT] = "kept",
        [SC_CUT_SHORT] = "partial",    [SC_ONLY_GENERAL] = "general", [SC_LOST] = "failed"};
    return names[standing];
}

bool sc_unseats(const sc_result *challenger, const sc_result *incumbent) {
    const double noise = fmin(MOST_NOISE, fmax(LEAST_NOISE, fmax(challenger->spread, incumbent->spread)));
    return challenger->microseconds * (1 + noise) < incumbent->microseconds;
}

static void set_result(sc_problem_search *search, size_t point, const sc_result *result, sc_hash hash) {
    search->results[point] = *result;
    search->hashes[point] = hash;
    search->strategy.entries[point].tried = true;
    search->strategy.entries[point].microseconds =
        sc_verdict_is_right(result->verdict) ? result->microseconds : 0;
}

/* Excludes the variants that the options rule out, and returns how many are left. It also hashes them and the
 * limits into `scope`, since a stored winner ends a search only if it was chosen from the same. */
static size_t restrict_space(sc_problem_search *search, const sc_search_options *options) {
    sc_buffer text = {0};
    size_t allowed = 0;
    sc_buffer_printf(&text, "%d %zu", options->exhaustive, options->most_trials);
    for (size_t i = 0; i < search->strategy.space.count; i++) {
        const sc_point *point = &search->strategy.space.points[i];
        search->strategy.entries[i].excluded =
            options->family && !sc_op_same_family(search->shape->problem.op, options->family, point->text);
        if (!search->strategy.entries[i].excluded) {
            sc_buffer_printf(&text, "\n%s", point->text);
            allowed++;
        }
    }
    snprintf(search->scope.hex, sizeof search->scope.hex, "%016llx",
             (unsigned long long)XXH64(text.data, text.size, 0));
    sc_buffer_free(&text);
    return allowed;
}

bool sc_search_row_is_fresh(const sc_testbed *testbed, const sc_problem *problem, const sc_row *row) {
    return strcmp(row->driver, testbed->client.device.driver_version) == 0 &&
           strcmp(row->compiler, testbed->compiler_identity) == 0 &&
           strcmp(row->source.hex,
                  sc_variant_hash(testbed->generator, problem, &testbed->target, row->variant).hex) == 0;
}

static void recall_trial(sc_problem_search *search, const sc_search_options *options, const sc_row *trial) {
    const size_t point = sc_space_find(&search->strategy.space, trial->variant);
    if (trial->result.verdict == SC_STALE)
        return;
    if (point == SC_NOWHERE || !sc_search_row_is_fresh(options->testbed, &search->shape->problem, trial)) {
        *SC_PUSH(&search->stale) = *trial;
        search->found_stale++;
    } else if (!options->force &&
               (!search->strategy.entries[point].excluded || point == search->strategy.incumbent)) {
        set_result(search, point, &trial->result, trial->source);
    }
}

static void keep_if_settled(sc_problem_search *search, const sc_search_options *options,
                            const sc_row *winner) {
    const size_t point = search->strategy.incumbent;
    if (options->force || search->stale.count || point == SC_NOWHERE ||
        winner->result.verdict != SC_SETTLED || strcmp(winner->search.hex, search->scope.hex) != 0 ||
        !sc_search_row_is_fresh(options->testbed, &search->shape->problem, winner))
        return;
    search->standing = SC_KEPT;
    search->winner = point;
    search->results[point] = winner->result;
}

/* A shipped winner becomes the incumbent too, but only a winner in the user's own database can make the
 * search unnecessary. */
static shapecut_status recall(sc_problem_search *search, const sc_search_options *options) {
    const sc_spelling spelling = sc_problem_spell(&search->shape->problem);
    const sc_filter filter = {spelling.text, options->testbed->target.arch,
                              options->testbed->client.device.name, options->context.text};
    sc_rows winners = {0}, trials = {0};
    shapecut_status status = sc_database_read(options->overlay->own, SC_WINNERS, filter, &winners);
    const bool own = winners.count;
    if (status == SHAPECUT_OK && !own)
        status = sc_overlay_winners(options->overlay, filter, &winners);
    if (winners.count)
        search->strategy.incumbent = sc_space_find(&search->strategy.space, winners.items[0].variant);
    if (status == SHAPECUT_OK)
        status = sc_database_read(options->overlay->own, SC_TRIALS, filter, &trials);
    for (size_t i = 0; i < trials.count; i++)
        recall_trial(search, options, &trials.items[i]);
    if (status == SHAPECUT_OK && own)
        keep_if_settled(search, options, &winners.items[0]);
    free(winners.items);
    free(trials.items);
    return status;
}

static void fail_search(sc_problem_search *search, const char *failure) {
    search->standing = SC_LOST;
    search->failure = sc_sprintf("%s", failure);
}

shapecut_status sc_problem_search_open(sc_problem_search *search, const sc_search_options *options) {
    const sc_testbed *testbed = options->testbed;
    search->standing = SC_RUNNING;
    search->winner = SC_NOWHERE;
    SC_TRY(sc_generator_variants(testbed->generator, &search->shape->problem, &testbed->target,
                                 &search->variants));
    SC_TRY(sc_strategy_begin(&search->variants, &search->strategy));
    search->strategy.exhaustive = options->exhaustive;
    search->results = sc_allocate(search->variants.all.count, sizeof *search->results);
    search->hashes = sc_allocate(search->variants.all.count, sizeof *search->hashes);
    if (!search->variants.all.count)
        search->standing = SC_ONLY_GENERAL;
    else if (!restrict_space(search, options))
        fail_search(search,
                    "it has no variant of that family; 'shapecut gen --all --list' names those that it has");
    return search->standing == SC_RUNNING ? recall(search, options) : SHAPECUT_OK;
}

void sc_problem_search_free(sc_problem_search *search) {
    sc_strategy_free(&search->strategy);
    sc_strings_free(&search->variants.all);
    free(search->results);
    free(search->hashes);
    free(search->stale.items);
    free(search->failure);
}

const sc_result *sc_problem_search_winner(const sc_problem_search *search) {
    return search->standing == SC_UNOPENED || search->winner == SC_NOWHERE ? NULL
                                                                           : &search->results[search->winner];
}

static void choose_points(sc_problem_search *search, const sc_search_options *options, size_t most,
                          sc_indices *points) {
    const size_t tried = sc_strategy_tried(&search->strategy) + search->unbuilt;
    const size_t left = options->most_trials > tried ? options->most_trials - tried : 0;
    search->searched = search->searched || (options->most_trials && !left);
    if (search->searched || !most)
        return;
    sc_indices seeds = {0};
    sc_problems lenders = {0}; /* they only give a hint, and a build would report a fault in listing them */
    if (!search->measured)
        sc_generator_similar(options->testbed->generator, &search->shape->problem, &lenders);
    sc_seeds_for(&options->seeds, &search->shape->problem, &lenders, &search->strategy.space, &seeds);
    free(lenders.items);
    sc_strategy_propose(&search->strategy, &seeds, options->most_trials && left < most ? left : most, points);
    search->searched = !points->count;
    free(seeds.items);
}

void sc_problem_search_plan(sc_problem_search *search, const sc_search_options *options, size_t most,
                            sc_trial_batch *batch) {
    sc_indices points = {0};
    choose_points(search, options, most, &points);
    batch->final = !points.count;
    if (batch->final)
        sc_strategy_finalists(&search->strategy, &points);
    const size_t leader = sc_strategy_leader(&search->strategy);
    batch->leader = leader == SC_NOWHERE ? 0 : search->results[leader].microseconds;
    for (size_t i = 0; i < points.count; i++) {
        sc_trial *trial = SC_PUSH(&batch->trials);
        trial->point = points.items[i];
        trial->is_incumbent = trial->point == search->strategy.incumbent;
        trial->judged =
            sc_candidate_begin(options->testbed, &search->shape->problem,
                               search->variants.all.items[trial->point], &trial->candidate) != SHAPECUT_OK;
        if (trial->judged)
            sc_result_reject(&trial->result, SC_REFUSED, shapecut_last_error());
    }
    free(points.items);
}

/* SC_NOWHERE unless the batch is a final in which every finalist was right. Otherwise the final is held
 * again, with the next best variant in place of the one that failed. */
static size_t best_finalist(const sc_trial_batch *batch) {
    const sc_trial *best = NULL;
    for (size_t i = 0; batch->final && i < batch->trials.count; i++) {
        const sc_trial *trial = &batch->trials.items[i];
        if (!trial->judged || !sc_verdict_is_right(trial->result.verdict))
            return SC_NOWHERE;
        if (!best || trial->result.microseconds < best->result.microseconds)
            best = trial;
    }
    return best ? best->point : SC_NOWHERE;
}

static void choose_winner(sc_problem_search *search, const sc_trial_batch *batch) {
    const sc_strategy *strategy = &search->strategy;
    const size_t finalist = best_finalist(batch);
    search->winner = finalist != SC_NOWHERE ? finalist : sc_strategy_leader(strategy);
    if (strategy->incumbent != SC_NOWHERE && strategy->entries[strategy->incumbent].microseconds > 0 &&
        !sc_unseats(&search->results[search->winner], &search->results[strategy->incumbent]))
        search->winner = strategy->incumbent;
    if (batch->failure)
        fail_search(search, batch->failure);
    else if (finalist != SC_NOWHERE)
        search->standing = search->searched && !search->unbuilt ? SC_WON : SC_CUT_SHORT;
    else if (batch->final && !batch->trials.count && search->searched)
        fail_search(search, "no variant that was tried is right; 'shapecut db show --trials' says why");
    else if (batch->final && !batch->trials.count)
        search->standing = SC_CUT_SHORT;
}

sc_row sc_search_row(const sc_search_options *options, const sc_problem *problem, const char *variant,
                     sc_hash source, const sc_result *result) {
    const sc_testbed *testbed = options->testbed;
    const sc_device *device = &testbed->client.device;
    sc_row row = {
        .sm_count = device->sm_count,
        .bandwidth_gbs = device->bandwidth_gbs,
        .source = source,
        .result = *result,
        .context = options->context,
    };
    SC_SET_TEXT(row.problem, sc_problem_spell(problem).text);
    SC_SET_TEXT(row.arch, testbed->target.arch);
    SC_SET_TEXT(row.device, device->name);
    SC_SET_TEXT(row.variant, variant);
    SC_SET_TEXT(row.driver, device->driver_version);
    SC_SET_TEXT(row.compiler, testbed->compiler_identity);
    sc_row_stamp(&row);
    return row;
}

static sc_row make_row(const sc_problem_search *search, const sc_search_options *options, size_t point) {
    return sc_search_row(options, &search->shape->problem, search->variants.all.items[point],
                         search->hashes[point], &search->results[point]);
}

/* An incumbent that has not been measured yet keeps its row. A winner that has since failed loses it. */
static shapecut_status write_winner(const sc_problem_search *search, const sc_search_options *options,
                                    size_t previous) {
    const sc_strategy *strategy = &search->strategy;
    if (strategy->incumbent != SC_NOWHERE && !strategy->entries[strategy->incumbent].tried)
        return SHAPECUT_OK;
    const size_t former = previous != SC_NOWHERE ? previous : strategy->incumbent;
    if (search->winner == SC_NOWHERE && former == SC_NOWHERE)
        return SHAPECUT_OK;
    sc_row row = make_row(search, options, search->winner != SC_NOWHERE ? search->winner : former);
    if (search->winner == SC_NOWHERE)
        return sc_database_remove(options->overlay->own, SC_WINNERS, &row);
    row.search = search->scope;
    row.result.verdict = search->standing == SC_WON ? SC_SETTLED : SC_PARTIAL;
    return sc_database_put(options->overlay->own, SC_WINNERS, &row);
}

static shapecut_status write_batch(sc_problem_search *search, const sc_search_options *options,
                                   const sc_trial_batch *batch, size_t previous) {
    sc_database *database = options->overlay->own;
    for (; search->stale.count; search->stale.count--) {
        sc_row *stale = &search->stale.items[search->stale.count - 1];
        stale->result.verdict = SC_STALE;
        SC_TRY(sc_database_put(database, SC_TRIALS, stale));
    }
    for (size_t i = 0; i < batch->trials.count; i++)
        if (batch->trials.items[i].judged) {
            const sc_row row = make_row(search, options, batch->trials.items[i].point);
            SC_TRY(sc_database_put(database, SC_TRIALS, &row));
        }
    return write_winner(search, options, previous);
}

shapecut_status sc_problem_search_enter(sc_problem_search *search, sc_search_options *options,
                                        const sc_trial_batch *batch) {
    const sc_problem *problem = &search->shape->problem;
    size_t judged = 0;
    for (size_t i = 0; i < batch->trials.count; i++) {
        const sc_trial *trial = &batch->trials.items[i];
        if (trial->candidate.unbuilt) {
            search->strategy.entries[trial->point].excluded = true;
            search->unbuilt++;
            options->rejected(problem, trial->candidate.variant, &trial->result);
        }
        if (!trial->judged)
            continue;
        judged++;
        set_result(search, trial->point, &trial->result, trial->candidate.hash);
        if (!sc_verdict_is_right(trial->result.verdict))
            options->rejected(problem, trial->candidate.variant, &trial->result);
    }
    search->measured += batch->final ? 0 : judged;
    const size_t previous = search->winner;
    choose_winner(search, batch);
    if (!judged && batch->trials.count)
        return SHAPECUT_OK;
    if (search->winner != SC_NOWHERE)
        sc_seeds_set(&options->seeds, problem, search->variants.all.items[search->winner]);
    SC_TRY(sc_database_begin(options->overlay->own));
    return sc_database_end(options->overlay->own, write_batch(search, options, batch, previous));
}
