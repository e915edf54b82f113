/* One set of random operands for any op, on the host, with the outputs that the op's reference gives.
 *
 * Each operand repeats after a period, so that the reference is cheap at any size while every output still
 * has a right value. Where the op says that its rows are independent, the reference sees only the first few.
 */
#ifndef SC_DRAW_H
#define SC_DRAW_H

#include "autotune/measure/buffers.h"

/* An operand of the whole problem. Lengths count elements of `format`. */
typedef struct {
    bool taken;
    sc_format format; /* bytes, for an operand that the reference sees so */
    int64_t shape[SC_MAX_RANK];
    size_t length, row_length;
    size_t seen;   /* by the reference */
    size_t period; /* at most `seen` */
    bool sparse;
    bool is_input; /* it is only read, or sparse, so a fixture has copies of it and it may repeat */
} sc_operand_size;

typedef struct {
    sc_problem reduced; /* that the reference works on */
    sc_values reduced_values;
    sc_values values; /* of the whole problem */
    sc_operand_size operands[SC_MAX_OPERANDS];
} sc_draw_sizes;

shapecut_status sc_draw_sizes_of(sc_generator *generator, const sc_facts *facts, sc_draw_sizes *sizes);

/* Starts as {0}. Each array holds one period. */
typedef struct {
    unsigned char *bytes[SC_MAX_OPERANDS]; /* before the launch */
    double *values[SC_MAX_OPERANDS];       /* after it */
    double rms[SC_MAX_OPERANDS];           /* of an output's finite values */
    sc_changes changes[SC_MAX_OPERANDS];   /* to a sparse operand, whose `values` are those before */
    double scalars[SC_MAX_SCALARS];
    bool made;
} sc_draw;

/* Call sc_draw_free whatever this returns. */
shapecut_status sc_draw_make(sc_buffers *buffers, const sc_facts *facts, const sc_draw_sizes *sizes,
                             size_t number, sc_draw *draw);
void sc_draw_free(sc_draw *draw);

/* A problem's draws, each of which is made when it is first used. */
typedef struct sc_draw_set {
    sc_problem problem;
    sc_draw *items;
    size_t count;
    struct sc_draw_set *older;
} sc_draw_set;

/* A reference in Lua can take seconds, and a search keeps coming back to its problems. So the buffers keep
 * the last few sets that were given back, and a problem gets its own again. */
sc_draw_set *sc_draw_set_take(sc_buffers *buffers, const sc_problem *problem, size_t count);
void sc_draw_set_give_back(sc_buffers *buffers, sc_draw_set *set);

/* Frees the older ones too. */
void sc_draw_sets_free(sc_draw_set *set);

#endif
