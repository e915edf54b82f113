#include "autotune/search/seeds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NEIGHBOURS = 5 };

shapecut_status sc_seeds_load(const sc_overlay *overlay, sc_filter own, sc_seeds *seeds) {
    sc_rows winners = {0};
    const shapecut_status status = sc_overlay_winners(overlay, (sc_filter){.arch = own.arch}, &winners);
    for (size_t i = 0; i < winners.count; i++) {
        if (sc_tuning_context_has_sequence(&winners.items[i].context))
            continue;
        sc_seed seed = {.foreign = strcmp(winners.items[i].device, own.device) != 0 ||
                                   strcmp(winners.items[i].context.text, own.context) != 0};
        SC_SET_TEXT(seed.variant, winners.items[i].variant);
        if (sc_problem_parse(winners.items[i].problem, &seed.problem) == SHAPECUT_OK)
            *SC_PUSH(seeds) = seed;
    }
    free(winners.items);
    return status;
}

void sc_seeds_set(sc_seeds *seeds, const sc_problem *problem, const char *variant) {
    size_t at = 0;
    while (at < seeds->count &&
           (seeds->items[at].foreign || sc_problem_mismatch(&seeds->items[at].problem, problem)))
        at++;
    if (at == seeds->count)
        SC_PUSH(seeds)->problem = *problem;
    SC_SET_TEXT(seeds->items[at].variant, variant);
}

/* A dimension weighs this much for each doubling, and any other key for differing at all. */
static double weight(const sc_key *key) {
    if (key->kind == SC_DIMENSION)
        return 4;
    if (key->kind == SC_TUNED_SIZE || sc_word_is_listed("weights, layout", key->name))
        return 1;
    return strcmp(key->name, "launch") == 0 ? 0.5 : 0.1;
}

static double distance(const sc_seed *seed, const sc_problem *problem) {
    const unsigned different = sc_problem_mismatch(&seed->problem, problem);
    if (different == ~0U || (!different && !seed->foreign))
        return INFINITY;
    double sum = seed->foreign;
    for (int key = 0; key < problem->op->key_count; key++) {
        if (!(different & 1U << key))
            continue;
        double gap = 1;
        if (sc_key_is_number(&problem->op->keys[key]))
            gap = fabs(log2(fmax(0.5, (double)seed->problem.values[key].number) /
                            fmax(0.5, (double)problem->values[key].number)));
        sum += weight(&problem->op->keys[key]) * gap;
    }
    return sum;
}

/* Puts the seed that the problem borrows from before all others. */
static void favour_lender(const sc_seeds *seeds, const sc_problem *problem, const sc_problems *lenders,
                          double *gaps) {
    unsigned may_differ = 0;
    for (size_t i = 0; i < lenders->count; i++)
        may_differ |= sc_problem_mismatch(&lenders->items[i], problem);
    size_t best = SC_NOWHERE, rank = lenders->count;
    for (size_t i = 0; i < seeds->count; i++) {
        const sc_seed *seed = &seeds->items[i];
        if (seed->foreign || sc_problem_mismatch(&seed->problem, problem) & ~may_differ)
            continue;
        for (size_t j = 0; j < rank; j++)
            if (!sc_problem_mismatch(&lenders->items[j], &seed->problem)) {
                best = i;
                rank = j;
            }
    }
    if (best != SC_NOWHERE && !isinf(gaps[best]))
        gaps[best] = -1;
}

void sc_seeds_for(const sc_seeds *seeds, const sc_problem *problem, const sc_problems *lenders,
                  const sc_space *space, sc_indices *points) {
    double *gaps = sc_allocate(seeds->count, sizeof *gaps);
    for (size_t i = 0; i < seeds->count; i++)
        gaps[i] = distance(&seeds->items[i], problem);
    favour_lender(seeds, problem, lenders, gaps);
    for (int taken = 0; taken < NEIGHBOURS && seeds->count; taken++) {
        size_t nearest = 0;
        for (size_t i = 1; i < seeds->count; i++)
            if (gaps[i] < gaps[nearest])
                nearest = i;
        if (isinf(gaps[nearest]))
            break;
        gaps[nearest] = INFINITY;
        const size_t point = sc_space_nearest(space, seeds->items[nearest].variant);
        if (point != SC_NOWHERE)
            *SC_PUSH(points) = point;
    }
    free(gaps);
}
