/* The winners of other problems, as starting points for a search. */
#ifndef SC_SEEDS_H
#define SC_SEEDS_H

#include "autotune/db/overlay.h"
#include "autotune/search/strategy.h"

typedef struct {
    sc_problem problem;
    char variant[256];
    bool foreign; /* from another device of the architecture, or another context */
} sc_seed;

/* Starts as {0}; the caller frees `items`. */
typedef SC_LIST(sc_seed) sc_seeds;

/* `own` names the architecture, the device and the context of this run. */
shapecut_status sc_seeds_load(const sc_overlay *overlay, sc_filter own, sc_seeds *seeds);

/* Notes the present winner of a problem on this device. */
void sc_seeds_set(sc_seeds *seeds, const sc_problem *problem, const char *variant);

/* Fills an empty list with the points that won on the problems most like this one. The first is that of the
 * first of `lenders` to have a winner, since the problem runs with those parameters until it is tuned. */
void sc_seeds_for(const sc_seeds *seeds, const sc_problem *problem, const sc_problems *lenders,
                  const sc_space *space, sc_indices *points);

#endif
