#include "autotune/search/sequence_moves.h"

#include <stdlib.h>

#define TRIGGER "early"

enum {
    FEW_VARIANTS = 6,
    MANY_VARIANTS = 24,
    TRIGGER_VALUES = 3, /* the templates refuse those that a family lacks */
};

/* A variant that is slower than this alone has too much to make up. */
static const double WITHIN_REACH = 1.5;

/* The driver rounds a percentage up to a size that the SM has. On Hopper these give 228, 196, 164, 132, 100
 * and 64 KB. */
static const int64_t carveouts[] = {SC_ABSENT, 100, 80, 70, 55, 40, 25};

static void add_carveouts(size_t position, sc_moves *moves) {
    for (size_t i = 0; i < SC_COUNT(carveouts); i++)
        *SC_PUSH(moves) = (sc_move){SC_MOVE_CARVEOUT, position, .value = carveouts[i]};
}

static void add_triggers(size_t position, sc_moves *moves) {
    for (int64_t value = 0; value < TRIGGER_VALUES; value++)
        *SC_PUSH(moves) = (sc_move){SC_MOVE_TRIGGER, position, .value = value};
}

static void add_variants(const sc_strategy *alone, size_t position, size_t most, sc_moves *moves) {
    sc_indices points = {0};
    sc_strategy_fastest(alone, most, WITHIN_REACH, &points);
    for (size_t i = 0; i < points.count; i++)
        *SC_PUSH(moves) =
            (sc_move){SC_MOVE_VARIANT, position, .variant = alone->space.points[points.items[i]].text};
    free(points.items);
}

typedef struct {
    size_t position;
    double microseconds; /* of all its launches in a cycle */
} share;

static int by_falling_time(const void *first, const void *second) {
    const share *a = first, *b = second;
    if (a->microseconds != b->microseconds)
        return a->microseconds > b->microseconds ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

/* Kernels overlap only on an SM whose carve-out suits both, so one carve-out for all is tried before anything
 * else. */
void sc_moves_list(const sc_sequence *sequence, const sc_problem_search *const *searches, bool thorough,
                   sc_moves *moves) {
    const size_t count = sequence->shapes.count;
    share *shares = sc_allocate(count, sizeof *shares);
    for (size_t i = 0; i < count; i++) {
        const sc_result *winner = sc_problem_search_winner(searches[i]);
        shares[i] = (share){i, winner ? (double)sequence->shapes.items[i].count * winner->microseconds : 0};
    }
    qsort(shares, count, sizeof *shares, by_falling_time);
    add_carveouts(SC_NOWHERE, moves);
    add_triggers(SC_NOWHERE, moves);
    for (const share *next = shares; next < shares + count; next++) {
        add_variants(&searches[next->position]->strategy, next->position,
                     thorough ? MANY_VARIANTS : FEW_VARIANTS, moves);
        add_triggers(next->position, moves);
        if (thorough)
            add_carveouts(next->position, moves);
    }
    free(shares);
}

static sc_candidate *moved(const sc_move *move, sc_sequence_bench *bench, size_t position,
                           const char *present) {
    if (move->kind == SC_MOVE_TRIGGER && sc_variant_value(present, TRIGGER) == SC_ABSENT)
        return NULL;
    char *variant =
        move->kind == SC_MOVE_VARIANT
            ? sc_variant_with(move->variant, SC_CARVEOUT, sc_variant_value(present, SC_CARVEOUT))
            : sc_variant_with(present, move->kind == SC_MOVE_TRIGGER ? TRIGGER : SC_CARVEOUT, move->value);
    sc_candidate *kernel = sc_sequence_bench_kernel(bench, position, variant);
    free(variant);
    return kernel;
}

bool sc_move_apply(const sc_move *move, sc_sequence_bench *bench, const sc_lineup *from, sc_lineup *to) {
    bool applies = false;
    *to = *from;
    for (size_t i = 0; i < bench->sequence->shapes.count; i++) {
        if (!from->kernels[i] || (move->position != SC_NOWHERE && move->position != i))
            continue;
        sc_candidate *kernel = moved(move, bench, i, from->kernels[i]->variant);
        if (kernel)
            to->kernels[i] = kernel;
        applies = applies || kernel;
    }
    return applies;
}
