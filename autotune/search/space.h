/* A problem's variants as points, so that the search can tell which lie near each other. */
#ifndef SC_SPACE_H
#define SC_SPACE_H

#include "autotune/db/variant.h"
#include "gen/lua/generator.h"

enum { SC_FAR = 1000 };

#define SC_NOWHERE SIZE_MAX

typedef struct {
    const char *text;
    sc_variant variant;
    size_t family;                /* the index of the family's first point */
    int ranks[SC_MAX_PARAMETERS]; /* of each value among those that the family takes here */
} sc_point;

typedef struct {
    sc_point *points;
    size_t count;
} sc_space;

/* Points into `variants`. The caller frees `points`, whatever this returns. */
shapecut_status sc_space_make(const sc_strings *variants, sc_space *space);

/* The sum of the differences in rank; SC_FAR between families. */
int sc_space_distance(const sc_space *space, size_t a, size_t b);

/* The point with this spelling, or SC_NOWHERE. */
size_t sc_space_find(const sc_space *space, const char *text);

/* The point most like a variant of another problem, or SC_NOWHERE if its family is absent. */
size_t sc_space_nearest(const sc_space *space, const char *text);

#endif
