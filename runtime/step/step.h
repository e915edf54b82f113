/* A step program with its sizes and memory, on one device. */
#ifndef SC_STEP_H
#define SC_STEP_H

#include "runtime/plan/context.h"
#include "runtime/step/tensors.h"

/* A graph that the host loops have recorded. */
typedef struct {
    const char *parts;
    int64_t rows, context;
    shapecut_graph *graph;
} sc_step_graph;

struct shapecut_step {
    shapecut_context *context;
    sc_program program;
    int64_t sequences, sizes[SC_STEP_SIZE_COUNT];
    sc_step_tensors tensors;
    void *arena;  /* of shapecut_step_allocate */
    void **apart; /* the memory of the weights that did not fit in their lossless format */
    size_t apart_count;

    bool *awaited; /* for each source, whether its rows hold nothing yet */
    size_t awaited_count;
    void **held; /* for each source, its copy on the device while the rest of its import is awaited */
    void *staging;
    size_t staging_bytes;
    size_t chunk_bytes; /* the most of a source that is staged at once */

    sc_step_graph *graphs;
    size_t graph_count, graph_room;
    void *gathered; /* on the device, what the host reads at each look */
};

static inline void sc_step_await(shapecut_step *step, size_t source, bool awaited) {
    step->awaited_count += (size_t)awaited - step->awaited[source];
    step->awaited[source] = awaited;
}

/* For when a tensor moves. */
void sc_step_forget_graphs(shapecut_step *step);

#endif
