/* A cycle of launches, such as the products of a model's layers in the order in which they run. */
#ifndef SC_SEQUENCE_H
#define SC_SEQUENCE_H

#include "gen/shapes/shapes.h"

enum { SC_MOST_SEQUENCE_LAUNCHES = 16384, SC_MOST_SEQUENCE_PROBLEMS = 256 };

/* Starts as {0}. */
typedef struct {
    char *name;               /* for people: "layer.csv batch=8" */
    char id[34];              /* the same for every list that gives this cycle, wherever it starts */
    sc_shapes shapes;         /* its distinct problems; a count is the problem's launches in the cycle */
    SC_LIST(size_t) launches; /* positions in `shapes` */
    /* If the launches are those of one greedy token of a step: its program, which is borrowed, and the sizes.
     */
    const char *program;
    int64_t batch, context;
} sc_sequence;

typedef SC_LIST(sc_sequence) sc_sequences;

/* `rows` keeps its repeats. Neighbouring rows with the same count form a block, which is launched that many
 * times: the rows a and b with count 2, then c with count 1, give a b a b c. Call sc_sequence_free in any
 * case. */
shapecut_status sc_sequence_make(const char *name, const sc_shapes *rows, sc_sequence *sequence);

/* Makes the sequence that of a step. Its id then has two parts, with a dot between them. The first leaves out
 * the launches that read the cache, so it is the same at every context. */
void sc_sequence_set_step(sc_sequence *sequence, const char *program, int64_t batch, int64_t context);

void sc_sequence_free(sc_sequence *sequence);

#endif
