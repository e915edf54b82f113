/* The first batch samples the space. Each later one tries the leader's neighbours, then the points that look
 * best around the runners-up and around the best of each family that is within reach. */
#include "autotune/search/strategy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    SAMPLES_PER_FAMILY = 5,
    BATCH_SIZE = 12,
    EXHAUSTIVE_BATCH_SIZE = 32,
    BEST_FEW = 3,
    FINALISTS = 4,
    WELL_SAMPLED = 12, /* with fewer trials than this, a family's best time says little */
};

static const double WITHIN_REACH = 1.15, WITHIN_REACH_UNSAMPLED = 1.4, CLOSE_FINISH = 1.05, GAIN = 0.99;

shapecut_status sc_strategy_begin(const sc_variants *variants, sc_strategy *strategy) {
    *strategy = (sc_strategy){
        .entries = sc_allocate(variants->all.count, sizeof(sc_entry)),
        .defaults = variants->defaults,
        .incumbent = SC_NOWHERE,
    };
    return sc_space_make(&variants->all, &strategy->space);
}

void sc_strategy_free(sc_strategy *strategy) {
    free(strategy->space.points);
    free(strategy->entries);
    *strategy = (sc_strategy){0};
}

static bool holds(const sc_indices *list, size_t point) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == point)
            return true;
    return false;
}

static bool is_open(const sc_strategy *strategy, const sc_indices *batch, size_t point) {
    const sc_entry *entry = &strategy->entries[point];
    return !entry->tried && (!entry->excluded || point == strategy->incumbent) && !holds(batch, point);
}

static void offer(const sc_strategy *strategy, size_t point, sc_indices *batch) {
    if (point != SC_NOWHERE && is_open(strategy, batch, point))
        *SC_PUSH(batch) = point;
}

/* The fastest point that is not in `except`, of one family or with SC_NOWHERE of any. */
static size_t fastest(const sc_strategy *strategy, size_t family, const sc_indices *except) {
    size_t best = SC_NOWHERE;
    for (size_t i = 0; i < strategy->space.count; i++) {
        const double time = strategy->entries[i].microseconds;
        if (time > 0 && (family == SC_NOWHERE || strategy->space.points[i].family == family) &&
            (best == SC_NOWHERE || time < strategy->entries[best].microseconds) && !holds(except, i))
            best = i;
    }
    return best;
}

size_t sc_strategy_leader(const sc_strategy *strategy) {
    return fastest(strategy, SC_NOWHERE, &(sc_indices){0});
}

static size_t tried_in(const sc_strategy *strategy, size_t family) {
    size_t count = 0;
    for (size_t i = 0; i < strategy->space.count; i++)
        count += strategy->entries[i].tried &&
                 (family == SC_NOWHERE || strategy->space.points[i].family == family);
    return count;
}

size_t sc_strategy_tried(const sc_strategy *strategy) {
    return tried_in(strategy, SC_NOWHERE);
}

/* Samples are drawn in the order of a hash of their spelling. So problems with similar spaces draw the same
 * ones, and share the compilation where their code is the same. */
static size_t next_sample(const sc_strategy *strategy, size_t family, const sc_indices *samples) {
    size_t next = SC_NOWHERE;
    uint64_t least = UINT64_MAX;
    for (size_t i = family; i < strategy->space.count; i++) {
        const sc_point *point = &strategy->space.points[i];
        bool apart = point->family == family;
        for (size_t j = 0; apart && j < samples->count; j++)
            apart = sc_space_distance(&strategy->space, i, samples->items[j]) > 1;
        const uint64_t order = apart ? XXH64(point->text, strlen(point->text), 0) : UINT64_MAX;
        if (order < least) {
            least = order;
            next = i;
        }
    }
    return next;
}

static void offer_samples(const sc_strategy *strategy, sc_indices *batch) {
    sc_indices samples = {0};
    for (int round = 0; round < SAMPLES_PER_FAMILY; round++)
        for (size_t family = 0; family < strategy->space.count; family++) {
            if (strategy->space.points[family].family != family)
                continue;
            const size_t sample = next_sample(strategy, family, &samples);
            if (sample != SC_NOWHERE)
                *SC_PUSH(&samples) = sample;
            offer(strategy, sample, batch);
        }
    free(samples.items);
}

/* How far behind `anchor` a point is likely to be, from the times around it: 0 for level, up to 1 for
 * hopeless. */
static double expected_lag(const sc_strategy *strategy, size_t point, size_t anchor) {
    double sum = 0, weights = 0;
    for (size_t i = 0; i < strategy->space.count; i++) {
        const int distance =
            strategy->entries[i].tried ? sc_space_distance(&strategy->space, point, i) : SC_FAR;
        if (distance == SC_FAR)
            continue;
        const double time = strategy->entries[i].microseconds, weight = pow(distance + 0.5, -4);
        sum += weight * (time > 0 ? fmin(1, 4 * log(time / strategy->entries[anchor].microseconds)) : 1);
        weights += weight;
    }
    return weights > 0 ? sum / weights : 0;
}

/* The most promising open point within `reach` of the anchor. */
static size_t best_near(const sc_strategy *strategy, size_t anchor, int reach, const sc_indices *batch) {
    size_t best = SC_NOWHERE;
    double least = INFINITY;
    for (size_t i = 0; i < strategy->space.count; i++) {
        const int distance = sc_space_distance(&strategy->space, anchor, i);
        if (distance > reach || distance - 3 > least || !is_open(strategy, batch, i))
            continue;
        const double score = distance + 3 * fmax(-1, expected_lag(strategy, i, anchor));
        if (score < least) {
            least = score;
            best = i;
        }
    }
    return best;
}

/* Lists the best point of each family that is near enough to the leader to win yet. Returns whether any of
 * them has improved since the last batch. */
static bool list_contenders(sc_strategy *strategy, size_t leader, sc_indices *anchors) {
    bool gained = false;
    for (size_t family = 0; family < strategy->space.count; family++) {
        const size_t best =
            strategy->space.points[family].family == family ? fastest(strategy, family, anchors) : SC_NOWHERE;
        if (best == SC_NOWHERE)
            continue;
        const double time = strategy->entries[best].microseconds,
                     before = strategy->entries[family].family_best;
        const double reach =
            tried_in(strategy, family) < WELL_SAMPLED ? WITHIN_REACH_UNSAMPLED : WITHIN_REACH;
        strategy->entries[family].family_best = time;
        if (time > reach * strategy->entries[leader].microseconds)
            continue;
        gained = gained || time < GAIN * before;
        *SC_PUSH(anchors) = best;
    }
    return gained;
}

/* Offers the most promising points near each anchor in turn: two for each, and more until the batch is full.
 */
static void offer_around(const sc_strategy *strategy, const sc_indices *anchors, sc_indices *batch) {
    for (size_t round = 0; round < 2 || (round < BATCH_SIZE && batch->count < BATCH_SIZE); round++)
        for (size_t i = 0; i < anchors->count; i++)
            offer(strategy, best_near(strategy, anchors->items[i], SC_FAR - 1, batch), batch);
}

static void offer_nearby(sc_strategy *strategy, size_t leader, sc_indices *batch) {
    sc_indices anchors = {0};
    const bool gained = list_contenders(strategy, leader, &anchors);
    const bool exhausted = best_near(strategy, leader, 1, &(sc_indices){0}) == SC_NOWHERE;
    if (gained || !strategy->explored) {
        for (size_t next = 0; (next = best_near(strategy, leader, 1, batch)) != SC_NOWHERE;)
            *SC_PUSH(batch) = next;
        for (int i = 1; i < BEST_FEW; i++) {
            const size_t next = fastest(strategy, SC_NOWHERE, &anchors);
            if (next != SC_NOWHERE)
                *SC_PUSH(&anchors) = next;
        }
        offer_around(strategy, &anchors, batch);
        strategy->explored = exhausted;
    }
    free(anchors.items);
}

void sc_strategy_propose(sc_strategy *strategy, const sc_indices *seeds, size_t most, sc_indices *batch) {
    offer(strategy, strategy->incumbent, batch);
    for (size_t i = 0; i < strategy->defaults; i++)
        offer(strategy, i, batch);
    for (size_t i = 0; i < seeds->count; i++)
        offer(strategy, seeds->items[i], batch);
    if (!strategy->batches++)
        offer_samples(strategy, batch);
    const size_t leader = sc_strategy_leader(strategy);
    if (strategy->exhaustive || (leader == SC_NOWHERE && !batch->count))
        for (size_t i = 0; i < strategy->space.count && batch->count < EXHAUSTIVE_BATCH_SIZE; i++)
            offer(strategy, i, batch);
    else if (leader != SC_NOWHERE && (strategy->batches > 1 || !batch->count))
        offer_nearby(strategy, leader, batch);
    if (batch->count > most) {
        batch->count = most;
        strategy->explored = false;
    }
}

void sc_strategy_fastest(const sc_strategy *strategy, size_t most, double reach, sc_indices *points) {
    const sc_entry *entries = strategy->entries;
    while (points->count < most) {
        const size_t next = fastest(strategy, SC_NOWHERE, points);
        if (next == SC_NOWHERE ||
            (points->count && entries[next].microseconds > reach * entries[points->items[0]].microseconds))
            break;
        *SC_PUSH(points) = next;
    }
}

void sc_strategy_finalists(const sc_strategy *strategy, sc_indices *finalists) {
    const sc_entry *entries = strategy->entries;
    sc_strategy_fastest(strategy, FINALISTS, CLOSE_FINISH, finalists);
    const size_t seeded[] = {strategy->incumbent, 0};
    for (size_t i = 0; i < SC_COUNT(seeded); i++)
        if (seeded[i] != SC_NOWHERE && entries[seeded[i]].microseconds > 0 && !holds(finalists, seeded[i]))
            *SC_PUSH(finalists) = seeded[i];
}
