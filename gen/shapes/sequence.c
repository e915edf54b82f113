#include "gen/shapes/sequence.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static shapecut_status add_launch(sc_sequence *sequence, const sc_shape *row) {
    if (sequence->launches.count == SC_MOST_SEQUENCE_LAUNCHES)
        return sc_invalid("%s: a sequence has at most %d launches, counts included", row->origin,
                          SC_MOST_SEQUENCE_LAUNCHES);
    const sc_shape *shape = sc_shapes_add(&sequence->shapes, &row->problem, row->name, row->origin, 1);
    *SC_PUSH(&sequence->launches) = (size_t)(shape - sequence->shapes.items);
    if (sequence->shapes.count > SC_MOST_SEQUENCE_PROBLEMS)
        return sc_invalid("%s: a sequence has at most %d distinct problems", row->origin,
                          SC_MOST_SEQUENCE_PROBLEMS);
    return SHAPECUT_OK;
}

static uint64_t hash_of_launch(const sc_sequence *sequence, size_t launch, uint64_t seed) {
    const size_t position = sequence->launches.items[launch % sequence->launches.count];
    const sc_spelling spelling = sc_problem_spell(&sequence->shapes.items[position].problem);
    return XXH64(spelling.text, strlen(spelling.text), seed);
}

/* A sum over all pairs of neighbours, so that it does not depend on where the cycle starts. */
static uint64_t hash_of_cycle(const sc_sequence *sequence) {
    uint64_t sum = 0;
    for (size_t i = 0; i < sequence->launches.count; i++)
        sum += hash_of_launch(sequence, i + 1, hash_of_launch(sequence, i, 0));
    return sum;
}

shapecut_status sc_sequence_make(const char *name, const sc_shapes *rows, sc_sequence *sequence) {
    sequence->name = sc_sprintf("%s", name);
    for (size_t first = 0, end = 0; first < rows->count; first = end) {
        const int64_t count = rows->items[first].count;
        while (end < rows->count && rows->items[end].count == count)
            end++;
        for (int64_t round = 0; round < count; round++)
            for (size_t i = first; i < end; i++)
                SC_TRY(add_launch(sequence, &rows->items[i]));
    }
    snprintf(sequence->id, sizeof sequence->id, "%016" PRIx64, hash_of_cycle(sequence));
    return SHAPECUT_OK;
}

void sc_sequence_set_step(sc_sequence *sequence, const char *program, int64_t batch, int64_t context) {
    uint64_t lasting = 0;
    for (size_t i = 0; i < sequence->launches.count; i++)
        if (!sc_problem_bit(&sequence->shapes.items[sequence->launches.items[i]].problem, "context"))
            lasting += hash_of_launch(sequence, i, 0);
    snprintf(sequence->id, sizeof sequence->id, "%016" PRIx64 ".%016" PRIx64, lasting,
             hash_of_cycle(sequence));
    sequence->program = program;
    sequence->batch = batch;
    sequence->context = context;
}

void sc_sequence_free(sc_sequence *sequence) {
    free(sequence->name);
    free(sequence->launches.items);
    sc_shapes_free(&sequence->shapes);
    *sequence = (sc_sequence){0};
}
