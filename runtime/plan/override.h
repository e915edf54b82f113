/* Overrides, which force a family or a variant: "linear n=4096 batch=8: mma rows=16". */
#ifndef SC_OVERRIDE_H
#define SC_OVERRIDE_H

#include "runtime/schema/problem.h"

typedef struct {
    sc_problem pattern;
    int64_t batch; /* 0 if it holds for all */
    char kernel[256];
    char source[128]; /* for messages */
} sc_override;

/* Strongest first. Starts as {0}. */
typedef struct {
    sc_override *items;
    size_t count;
} sc_overrides;

shapecut_status sc_overrides_add(sc_overrides *overrides, const sc_override *override);
void sc_overrides_free(sc_overrides *overrides);

/* Fills an empty list, or leaves it empty and fails with "file:line: cause". */
shapecut_status sc_overrides_read(const char *path, sc_overrides *overrides);

void sc_overrides_pop_all(void);

/* Appends those that govern the problem, from all four sources: at most one for each batch, and last at most
 * one for all other batches. `argument` may be NULL. */
shapecut_status sc_overrides_gather(const sc_problem *problem, const char *argument, const sc_overrides *file,
                                    sc_overrides *governing);

/* The one of such a list that governs a batch, or NULL. */
static inline const sc_override *sc_overrides_at(const sc_overrides *governing, uint64_t batch) {
    for (size_t i = 0; i < governing->count; i++)
        if (!governing->items[i].batch || (uint64_t)governing->items[i].batch == batch)
            return &governing->items[i];
    return NULL;
}

#endif
