/* Which variants to try next. It knows only their positions in the space and their times, and is
 * deterministic. */
#ifndef SC_STRATEGY_H
#define SC_STRATEGY_H

#include "autotune/search/space.h"

typedef SC_LIST(size_t) sc_indices;

typedef struct {
    bool excluded; /* never proposed, unless it is the incumbent */
    bool tried;
    double microseconds; /* 0 unless it was tried and is right */
    double family_best;  /* in a family's first entry: its best time when the last batch was proposed */
} sc_entry;

typedef struct {
    sc_space space;
    sc_entry *entries; /* one for each point */
    size_t defaults;   /* the first points are the families' defaults */
    size_t incumbent;  /* or SC_NOWHERE */
    bool exhaustive;
    size_t batches;
    bool explored; /* the last batch went beyond the leader's neighbours, having none left to try */
} sc_strategy;

/* Points into `variants`. Call sc_strategy_free whatever this returns. */
shapecut_status sc_strategy_begin(const sc_variants *variants, sc_strategy *strategy);
void sc_strategy_free(sc_strategy *strategy);

/* Fills an empty list with up to `most` untried points, the most promising first, or with none if the search
 * is over. `seeds` are points that won elsewhere. The caller enters the results before it asks again. */
void sc_strategy_propose(sc_strategy *strategy, const sc_indices *seeds, size_t most, sc_indices *batch);

size_t sc_strategy_tried(const sc_strategy *strategy);

/* The fastest point, or SC_NOWHERE if none is right. */
size_t sc_strategy_leader(const sc_strategy *strategy);

/* Fills an empty list with up to `most` points, the fastest first, that take at most `reach` times as long as
 * it. */
void sc_strategy_fastest(const sc_strategy *strategy, size_t most, double reach, sc_indices *points);

/* Fills an empty list with the few fastest points, the incumbent, and the default, against which the gain is
 * reported. */
void sc_strategy_finalists(const sc_strategy *strategy, sc_indices *finalists);

#endif
