/* Splits a list of problems between machines that never talk to each other. */
#ifndef SC_SHARD_H
#define SC_SHARD_H

#include "gen/shapes/shapes.h"

typedef struct {
    int64_t index, count;
} sc_shard;

/* `text` is "I/N", where N/N means 0/N, so that counting may start at 0 or at 1. NULL takes the task of a
 * Slurm job array, and outside one the whole list. */
shapecut_status sc_shard_parse(const char *text, sc_shard *shard);

/* Drops the other shards' problems. Which ones those are does not depend on the order of the list. */
void sc_shard_keep(sc_shard shard, sc_shapes *shapes);

#endif
