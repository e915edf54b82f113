#include "autotune/search/sequence_search.h"

#include "autotune/measure/timing.h"
#include "autotune/search/sequence_bench.h"
#include "autotune/search/sequence_moves.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { FINAL_ROUNDS = 3, MOST_PASSES = 4, MOVES_AHEAD = 32 };

/* A change is kept if it gains this much in each of two measurements. */
static const double LEAST_GAIN = 0.0015;

/* The lineups that the search starts from, and the best that it has found. */
typedef enum { UNTUNED, ALONE, STORED, DEFAULTS, BEST, LINEUP_COUNT } lineup_kind;

typedef struct {
    sc_sequence_search *search;
    sc_search_options options; /* with the sequence's context */
    sc_sequence_bench bench;
    sc_lineup lineups[LINEUP_COUNT];
    sc_result results[LINEUP_COUNT];
    SC_LIST(uint64_t) tried; /* hashes of lineups */
    double deadline;         /* for changes; the final follows it */
    bool cut_short;
    sc_hash scope;
} refinement;

static size_t problem_count(const refinement *run) {
    return run->search->sequence->shapes.count;
}

static uint64_t hash_of(const refinement *run, const sc_lineup *lineup) {
    return XXH3_64bits((const void *)lineup->kernels, problem_count(run) * sizeof(sc_candidate *));
}

/* The first kind that has the same kernels. */
static lineup_kind first_equal(const refinement *run, lineup_kind kind) {
    lineup_kind first = 0;
    while (hash_of(run, &run->lineups[first]) != hash_of(run, &run->lineups[kind]))
        first++;
    return first;
}

static bool is_timed(const sc_result *result) {
    return sc_verdict_is_right(result->verdict) && result->microseconds > 0;
}

static lineup_kind fastest(const refinement *run, lineup_kind end) {
    lineup_kind best = UNTUNED;
    for (lineup_kind kind = 0; kind < end; kind++)
        if (is_timed(&run->results[kind]) &&
            (!is_timed(&run->results[best]) ||
             run->results[kind].microseconds < run->results[best].microseconds))
            best = kind;
    return best;
}

static shapecut_status measure(refinement *run, const sc_lineup *lineup, sc_request request,
                               sc_result *result) {
    sc_reading reading;
    SC_TRY(sc_sequence_bench_measure(&run->bench, lineup, request, &reading));
    run->cut_short = run->cut_short || reading.cut_short || atomic_load(run->search->interrupted);
    *result = reading.cut_short ? (sc_result){0} : reading.result;
    if (!sc_verdict_is_right(result->verdict))
        run->search->rejected(run->search->sequence, result);
    run->search->report(run->search->sequence, run->search->trials);
    return SHAPECUT_OK;
}

/* ---- What is stored ---- */

/* Stored winners are final only if they were chosen from the same trials of the problems alone. */
static void set_scope(refinement *run) {
    uint64_t sum = 0;
    for (size_t i = 0; i < problem_count(run); i++) {
        const sc_strategy *alone = &run->search->searches[i]->strategy;
        for (size_t point = 0; point < alone->space.count; point++)
            if (alone->entries[point].microseconds > 0)
                sum += XXH3_64bits(alone->space.points[point].text, strlen(alone->space.points[point].text));
    }
    snprintf(run->scope.hex, sizeof run->scope.hex, "%016" PRIx64, sum);
}

/* Gives the stored time of the cycle, or 0 if any of its winners is missing, partial or stale. */
static shapecut_status find_settled(const refinement *run, double *microseconds) {
    const sc_testbed *testbed = run->options.testbed;
    bool settled = !run->options.force;
    for (size_t i = 0; settled && i < problem_count(run); i++) {
        const sc_candidate *kernel = run->lineups[STORED].kernels[i];
        if (!kernel)
            continue;
        const sc_spelling problem = sc_problem_spell(kernel->problem);
        const sc_filter key = {problem.text, testbed->target.arch, testbed->client.device.name,
                               run->options.context.text};
        sc_rows rows = {0};
        const shapecut_status status = sc_database_read(run->options.overlay->own, SC_WINNERS, key, &rows);
        const sc_row *row = rows.items;
        settled = rows.count && row->result.verdict == SC_SETTLED &&
                  strcmp(row->search.hex, run->scope.hex) == 0 &&
                  sc_search_row_is_fresh(testbed, kernel->problem, row);
        *microseconds = settled ? row->result.microseconds : 0;
        free(rows.items);
        SC_TRY(status);
    }
    return SHAPECUT_OK;
}

static shapecut_status store(const refinement *run, lineup_kind winner) {
    sc_database *database = run->options.overlay->own;
    SC_TRY(sc_database_begin(database));
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < problem_count(run); i++) {
        const sc_candidate *kernel = run->lineups[winner].kernels[i];
        if (!kernel)
            continue;
        sc_row row = sc_search_row(&run->options, kernel->problem, kernel->variant, kernel->hash,
                                   &run->results[winner]);
        row.search = run->scope;
        row.result.verdict = run->search->standing == SC_WON ? SC_SETTLED : SC_PARTIAL;
        status = sc_database_put(database, SC_WINNERS, &row);
    }
    return sc_database_end(database, status);
}

/* ---- The start ---- */

static shapecut_status lineup_from(refinement *run, lineup_kind kind, sc_tuning_context alone) {
    const sc_overlay *all = run->options.overlay;
    sc_overlay view = {.own = kind == ALONE || kind == STORED ? all->own : NULL,
                       .shipped = kind == DEFAULTS ? NULL : all->shipped};
    if (kind == STORED)
        sc_overlay_prefer(&view, run->options.context, run->search->sequence->context);
    sc_overlay_prefer(&view, alone, 0);
    const sc_tuning_source tunings = sc_overlay_source(&view);
    const shapecut_status status = sc_sequence_bench_lineup(&run->bench, &tunings, &run->lineups[kind]);
    view.own = view.shipped = NULL;
    sc_overlay_close(&view);
    return status;
}

/* The final verifies and times about three lineups, three times each, which this sets time aside for. A
 * step's kernels are verified only once, so there it is the slowest start that shows what verifying costs. */
static shapecut_status measure_starts(refinement *run) {
    enum { FINAL_COST = 6 };
    double quickest = INFINITY, slowest = 0;
    for (lineup_kind kind = 0; kind < BEST; kind++) {
        const double start = sc_now();
        if (first_equal(run, kind) != kind) {
            run->results[kind] = run->results[first_equal(run, kind)];
            continue;
        }
        const sc_request request = {.verify = true, .deadline = kind == DEFAULTS ? run->search->deadline : 0};
        SC_TRY(measure(run, &run->lineups[kind], request, &run->results[kind]));
        *SC_PUSH(&run->tried) = hash_of(run, &run->lineups[kind]);
        run->search->trials++;
        quickest = fmin(quickest, sc_now() - start);
        slowest = fmax(slowest, sc_now() - start);
    }
    const double reserve = run->search->sequence->program ? 2 * slowest : FINAL_COST * quickest;
    const lineup_kind best = fastest(run, BEST);
    run->lineups[BEST] = run->lineups[best];
    run->results[BEST] = run->results[best];
    run->deadline = run->search->deadline > 0 ? run->search->deadline - reserve : 0;
    return SHAPECUT_OK;
}

/* ---- Changes ---- */

static bool is_new(refinement *run, const sc_lineup *lineup) {
    const uint64_t hash = hash_of(run, lineup);
    for (size_t i = 0; i < run->tried.count; i++)
        if (run->tried.items[i] == hash)
            return false;
    *SC_PUSH(&run->tried) = hash;
    return true;
}

/* Most changes lose, so only one that seems to gain is verified, and timed a second time. */
static shapecut_status try_lineup(refinement *run, const sc_lineup *lineup) {
    const double leader = run->results[BEST].microseconds, to_beat = leader * (1 - LEAST_GAIN);
    if (!is_new(run, lineup))
        return SHAPECUT_OK;
    sc_result first, second;
    SC_TRY(measure(run, lineup, (sc_request){.leader = leader, .deadline = run->deadline}, &first));
    run->search->trials += !run->cut_short;
    if (!is_timed(&first) || first.microseconds > to_beat)
        return SHAPECUT_OK;
    SC_TRY(measure(run, lineup, (sc_request){.verify = true, .deadline = run->deadline}, &second));
    if (is_timed(&second) && second.microseconds <= to_beat) {
        run->lineups[BEST] = *lineup;
        run->results[BEST] = second;
        run->results[BEST].microseconds = (first.microseconds + second.microseconds) / 2;
    }
    return SHAPECUT_OK;
}

/* Applying a move starts the compiler on its kernel, so that is done well ahead of the move's turn. A gain
 * changes the kernels that the moves ahead lead to. */
static shapecut_status run_pass(refinement *run, bool thorough) {
    sc_moves moves = {0};
    sc_moves_list(run->search->sequence, run->search->searches, thorough, &moves);
    sc_lineup changed;
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0, ahead = 0; status == SHAPECUT_OK && i < moves.count && !run->cut_short; i++) {
        const double before = run->results[BEST].microseconds;
        for (; ahead < moves.count && ahead < i + MOVES_AHEAD; ahead++)
            sc_move_apply(&moves.items[ahead], &run->bench, &run->lineups[BEST], &changed);
        if (sc_move_apply(&moves.items[i], &run->bench, &run->lineups[BEST], &changed))
            status = try_lineup(run, &changed);
        if (run->results[BEST].microseconds != before)
            ahead = i + 1;
    }
    free(moves.items);
    return status;
}

/* The first pass tries only the likeliest changes, so that a short budget reaches every problem. */
static shapecut_status refine(refinement *run) {
    for (int pass = 0; pass < MOST_PASSES && !run->cut_short; pass++) {
        const double before = run->results[BEST].microseconds;
        SC_TRY(run_pass(run, pass > 0));
        if (pass > 0 && run->results[BEST].microseconds == before)
            break;
    }
    return SHAPECUT_OK;
}

/* ---- The final ---- */

/* The finalists take turns, so that a drift in the clocks falls on all alike. */
static shapecut_status run_final(refinement *run) {
    double times[LINEUP_COUNT][FINAL_ROUNDS];
    run->lineups[DEFAULTS] = run->lineups[UNTUNED]; /* they drop out, unless they have become BEST */
    for (int round = 0; round < FINAL_ROUNDS; round++)
        for (lineup_kind kind = 0; kind < LINEUP_COUNT; kind++) {
            if (first_equal(run, kind) != kind || !is_timed(&run->results[kind]))
                continue;
            const bool verify = !round && kind == first_equal(run, BEST);
            sc_result result;
            SC_TRY(measure(run, &run->lineups[kind], (sc_request){.verify = verify, .outliers = verify},
                           &result));
            times[kind][round] = result.microseconds;
            if (verify || !is_timed(&result))
                run->results[kind] = result;
        }
    for (lineup_kind kind = 0; kind < LINEUP_COUNT; kind++)
        if (first_equal(run, kind) != kind)
            run->results[kind] = run->results[first_equal(run, kind)];
        else if (is_timed(&run->results[kind]))
            sc_summarise_times(times[kind], FINAL_ROUNDS, &run->results[kind]);
    return SHAPECUT_OK;
}

static void name_winners(const refinement *run, lineup_kind winner) {
    for (size_t i = 0; i < problem_count(run); i++) {
        const sc_candidate *kernel = run->lineups[winner].kernels[i];
        sc_strings_add(&run->search->winners, kernel ? kernel->variant : "");
    }
}

static bool searches_were_whole(const refinement *run) {
    for (size_t i = 0; i < problem_count(run); i++)
        if (run->search->searches[i]->standing == SC_UNOPENED ||
            run->search->searches[i]->standing == SC_CUT_SHORT)
            return false;
    return true;
}

static shapecut_status conclude(refinement *run) {
    sc_sequence_search *search = run->search;
    const sc_result *results = run->results;
    lineup_kind winner = fastest(run, LINEUP_COUNT);
    if (is_timed(&results[UNTUNED]) && !sc_unseats(&results[winner], &results[UNTUNED]))
        winner = UNTUNED;
    if (!is_timed(&results[winner])) {
        search->standing = SC_LOST;
        search->failure = sc_sprintf("no choice of kernels ran correctly in sequence");
        return SHAPECUT_OK;
    }
    search->standing = !run->cut_short && searches_were_whole(run) ? SC_WON : SC_CUT_SHORT;
    search->untuned = results[UNTUNED].microseconds;
    search->alone = results[ALONE].microseconds;
    search->tuned = results[winner].microseconds;
    name_winners(run, winner);
    return store(run, winner);
}

static shapecut_status search_sequence(refinement *run, sc_tuning_context alone) {
    SC_TRY(sc_sequence_bench_open(&run->bench));
    SC_TRY(lineup_from(run, STORED, alone));
    set_scope(run);
    SC_TRY(find_settled(run, &run->search->tuned));
    if (run->search->tuned > 0) {
        run->search->standing = SC_KEPT;
        name_winners(run, STORED);
        return SHAPECUT_OK;
    }
    for (lineup_kind kind = 0; kind < BEST; kind++)
        if (kind != STORED)
            SC_TRY(lineup_from(run, kind, alone));
    SC_TRY(measure_starts(run));
    if (is_timed(&run->results[BEST]))
        SC_TRY(refine(run));
    SC_TRY(run_final(run));
    return conclude(run);
}

shapecut_status sc_sequence_search_run(sc_sequence_search *search, const sc_search_options *options) {
    refinement *run = sc_allocate(1, sizeof *run);
    run->search = search;
    run->options = *options;
    run->options.context =
        sc_tuning_context_make(sc_tuning_context_left_out(&options->context).names, search->sequence->id);
    run->bench = (sc_sequence_bench){options->testbed, search->sequence, .time_limit = search->time_limit};
    const shapecut_status status = search_sequence(run, options->context);
    sc_sequence_bench_close(&run->bench);
    free(run->tried.items);
    free(run);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", search->sequence->name);
}

void sc_sequence_search_free(sc_sequence_search *search) {
    sc_strings_free(&search->winners);
    free(search->failure);
}
