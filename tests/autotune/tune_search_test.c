/* The search, on made-up landscapes of the size of the real ones. */
#include "tests/support/harness.h"

#include "autotune/measure/floats.h"
#include "autotune/search/seeds.h"

#include <math.h>
#include <stdlib.h>

enum { LANDSCAPES = 200, PARAMETERS = 5 };

static sc_variants make_variants(void) {
    sc_variants variants = {.defaults = 1};
    for (int i = 0; i < 4 * 4 * 3 * 3 * 2; i++)
        *SC_PUSH(&variants.all) = sc_sprintf("large a=%d b=%d c=%d d=%d e=%d", 1 << i % 4, 1 << i / 4 % 4,
                                             i / 16 % 3, 2 + i / 48 % 3, i / 144);
    for (int i = 0; i < 4 * 4 * 3; i++)
        *SC_PUSH(&variants.all) = sc_sprintf("small a=%d b=%d c=%d", 1 << i % 4, 8 << i / 4 % 4, i / 16);
    return variants;
}

/* A bowl for each family, with a valley along which two parameters trade off, and 1% of roughness. */
static double time_of(const sc_point *point, size_t index, uint64_t landscape) {
    uint64_t random = (landscape * 2 + (point->family != 0) + 1) * 0x9E3779B97F4A7C15U;
    double time = sc_random_between(&random, 10, 11), offsets[PARAMETERS] = {0};
    for (int i = 0; i < point->variant.count; i++) {
        offsets[i] = point->ranks[i] - sc_random_between(&random, 0, 2.5);
        time += sc_random_between(&random, 0, 0.4) * offsets[i] * offsets[i];
    }
    random += index * 0xD1342543DE82EF95U;
    return (time + 0.5 * pow(offsets[0] + offsets[1], 2)) * sc_random_between(&random, 1, 1.01);
}

/* Returns the best time that the search finds, divided by the best time of all. */
static double run_search(const sc_variants *variants, uint64_t landscape, bool exhaustive, size_t *trials) {
    sc_strategy search;
    ASSERT_OK(sc_strategy_begin(variants, &search));
    search.exhaustive = exhaustive;
    sc_indices batch = {0};
    do {
        batch.count = 0;
        sc_strategy_propose(&search, &(sc_indices){0}, SIZE_MAX, &batch);
        for (size_t i = 0; i < batch.count; i++) {
            const size_t point = batch.items[i];
            if (search.entries[point].tried)
                cr_assert_fail("%s was proposed twice", search.space.points[point].text);
            search.entries[point].tried = true;
            search.entries[point].microseconds = time_of(&search.space.points[point], point, landscape);
        }
    } while (batch.count);
    double best = INFINITY;
    for (size_t i = 0; i < search.space.count; i++)
        best = fmin(best, time_of(&search.space.points[i], i, landscape));
    const double ratio = search.entries[sc_strategy_leader(&search)].microseconds / best;
    *trials = sc_strategy_tried(&search);
    free(batch.items);
    sc_strategy_free(&search);
    return ratio;
}

Test(tune_search, a_fifth_of_the_space_comes_close_to_all_of_it) {
    sc_variants variants = make_variants();
    double logs = 0, worst = 1;
    size_t total = 0, trials = 0;
    for (uint64_t landscape = 0; landscape < LANDSCAPES; landscape++) {
        const double ratio = run_search(&variants, landscape, false, &trials);
        logs += log(ratio);
        worst = fmax(worst, ratio);
        total += trials;
    }
    cr_log_info("mean %.4f, worst %.4f, %zu trials", exp(logs / LANDSCAPES), worst, total / LANDSCAPES);
    cr_assert_lt(exp(logs / LANDSCAPES), 1.005);
    cr_assert_lt(worst, 1.05);
    cr_assert_lt(total / LANDSCAPES, variants.all.count / 5);
    cr_assert_eq(run_search(&variants, 0, true, &trials), 1);
    cr_assert_eq(trials, variants.all.count);
    sc_strings_free(&variants.all);
}

static sc_problem problem_of(const char *text) {
    sc_problem problem;
    ASSERT_OK(sc_problem_parse(text, &problem));
    return problem;
}

Test(tune_search, it_starts_from_the_incumbent_the_default_the_lender_and_the_nearest_winners) {
    static const char *const winners[][2] = {
        {"linear n=8192 k=4096 batch=4 dtype=bf16", "small a=1 b=8 c=1"},
        {"linear n=4096 k=4096 batch=2 dtype=bf16", "small a=2 b=256 c=1"},
        {"linear n=4096 k=4096 batch=4 dtype=bf16 launch=chained", "small a=4 b=8 c=1"},
        {"linear n=4096 k=4096 batch=4 dtype=bf16 weights=q8_0 layout=repacked", "small a=2 b=8 c=1"},
    };
    static const char *const expected[] = {"small a=8 b=8 c=0",  "large a=1 b=1 c=0 d=2 e=0",
                                           "small a=2 b=8 c=1",  "small a=4 b=8 c=1",
                                           "small a=2 b=64 c=1", "small a=1 b=8 c=1"};
    sc_variants variants = make_variants();
    sc_strategy search;
    sc_seeds seeds = {0};
    sc_indices points = {0}, batch = {0};
    ASSERT_OK(sc_strategy_begin(&variants, &search));
    for (size_t i = 0; i < SC_COUNT(winners); i++) {
        const sc_problem other = problem_of(winners[i][0]);
        sc_seeds_set(&seeds, &other, winners[i][1]);
    }
    const sc_problem problem = problem_of("linear n=4096 k=4096 batch=4 dtype=bf16");
    sc_problem lenders[] = {problem_of("linear n=4096 k=4096 batch=4 dtype=f16"), problem_of(winners[3][0])};
    sc_seeds_for(&seeds, &problem, &(sc_problems){lenders, 2, 2}, &search.space, &points);
    search.incumbent = sc_space_find(&search.space, expected[0]);
    sc_strategy_propose(&search, &points, SC_COUNT(expected), &batch);
    cr_assert_eq(batch.count, SC_COUNT(expected));
    for (size_t i = 0; i < batch.count; i++)
        cr_assert_str_eq(variants.all.items[batch.items[i]], expected[i]);
    free(seeds.items);
    free(points.items);
    free(batch.items);
    sc_strategy_free(&search);
    sc_strings_free(&variants.all);
}
